grep -c '^ERROR' app.log > answer.txt
