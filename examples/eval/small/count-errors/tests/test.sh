test "$(xargs < answer.txt)" = "3"
