"""Keeping a cell from making the user's next `git` command run code.

Git runs hooks, and programs that its settings name. It finds both through `.git` and `commondir` files. So
in the folders where the user runs git, the supervisor writes those files on a cell's behalf, and only once
it has read what they would hold.
"""
