test "$(xargs < answer.txt)" = "49"
