"""Groups that grow by joining pairs: a union-find."""

from typing import Generic, TypeVar

Member = TypeVar("Member", int, str)


class Groups(Generic[Member]):
    """Everything starts in a group of its own. A group is known by its least member."""

    def __init__(self) -> None:
        self._lesser: dict[Member, Member] = {}

    def join(self, *members: Member) -> None:
        least, *others = sorted({self.least(member) for member in members})
        self._lesser.update(dict.fromkeys(others, least))

    def least(self, member: Member) -> Member:
        path = []
        while member in self._lesser:
            path.append(member)
            member = self._lesser[member]
        self._lesser.update(dict.fromkeys(path, member))
        return member
