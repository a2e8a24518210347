python3 -c 'import math; print(math.factorial(12))' > answer.txt
