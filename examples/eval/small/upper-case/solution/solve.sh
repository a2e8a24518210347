tr a-z A-Z < note.txt > answer.txt
