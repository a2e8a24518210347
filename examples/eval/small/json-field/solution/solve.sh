python3 -c 'import json; print(json.load(open("config.json"))["server"]["port"])' > answer.txt
