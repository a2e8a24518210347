"""An ARC-AGI-3 game. Walk right to the goal, or click it. A step to the left of the start loses."""

from arcengine import ARCBaseGame, Camera, GameAction, Level, Sprite


class Walk(ARCBaseGame):
    def __init__(self):
        levels = [
            Level([Sprite([[9]], "player", 0, 0), Sprite([[4]], "goal", far, 0)], grid_size=(64, 64))
            for far in (2, 3, 4)
        ]
        super().__init__("walk", levels, Camera(background=0), available_actions=[3, 4, 6])

    def step(self):
        player, goal = (self.current_level.get_sprites_by_name(name)[0] for name in ("player", "goal"))
        player.move({GameAction.ACTION3: -1, GameAction.ACTION4: 1}.get(self.action.id, 0), 0)
        if player.x < 0:
            self.lose()
        elif player.x == goal.x or self.action.data == {"x": goal.x, "y": goal.y}:
            self.next_level()
        self.complete_action()
