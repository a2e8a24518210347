python3 -c "from shapes import area; assert (area(3, 4), area(5, 6)) == (12, 30)"
