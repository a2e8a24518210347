test ! -e draft.txt && grep -q "The last word." final.txt
