wc -l < poem.txt > answer.txt
