test "$(xargs < answer.txt)" = "7"
