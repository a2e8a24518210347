sort -u names.txt | wc -l > answer.txt
