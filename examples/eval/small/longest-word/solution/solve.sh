python3 -c 'print(max(open("words.txt").read().split(), key=len))' > answer.txt
