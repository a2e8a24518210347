test "$(xargs < answer.txt)" = "MEET AT THE OLD BRIDGE"
