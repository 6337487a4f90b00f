"""Groups that grow by joining pairs: a union-find."""


class Groups:
    """Every number starts in a group of its own. A group is known by its least member."""

    def __init__(self) -> None:
        self._lesser: dict[int, int] = {}

    def join(self, *members: int) -> None:
        least, *others = sorted({self.least(member) for member in members})
        self._lesser.update(dict.fromkeys(others, least))

    def least(self, member: int) -> int:
        path = []
        while member in self._lesser:
            path.append(member)
            member = self._lesser[member]
        self._lesser.update(dict.fromkeys(path, member))
        return member
