"""Joining a TTree with the friends that were stored with it."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from rootpval.errors import InputError
from rootpval.rootio.files import Location, RootFile
from rootpval.rootio.trees import Tree


def tree_with_friends(
    file: RootFile, name: str, folder: Path, open_file: Callable[[Location], RootFile]
) -> Tree:
    """The tree `name`, with the branches of its friends and of theirs.

    A friend that cannot be read does no harm until one of its branches is needed.
    """

    def join(file: RootFile, name: str, owners: tuple[tuple[str, str], ...]) -> Tree:
        tree = Tree(file.get(name, "tree"))
        if file.key(name) in file.cut_short:
            problem = f"The friends and index of {name!r} are stored with objects that only ROOT can read."
            if owners:  # Its entries might be in another order than its owner's.
                raise InputError(problem)
            tree.notes.append(problem)
        line = (*owners, (file.fingerprint, name))
        for friend in tree.friends:
            try:
                home = open_file(_find(friend.file, file.location, folder)) if friend.file else file
                if (home.fingerprint, friend.tree) not in line:  # Two trees may be friends of each other.
                    tree.add_friend(friend, join(home, friend.tree, line))
            except InputError as error:
                tree.notes.append(f"The friend tree {friend.alias!r} was not read: {error}")
        return tree

    return join(file, name, ())


def _find(stored: str, owner: Location, folder: Path) -> Location:
    """ROOT keeps the path as the writer typed it, so it is also sought from the tree's own folder."""
    last = PurePosixPath(stored).name
    if owner.path is None:
        return Location(f"{owner.name.rpartition('/')[0]}/{last}", None)
    for path in (owner.path.parent / stored, folder / stored, owner.path.parent / last):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a folder that is closed to us.)
            return Location(f"{stored} (a friend in {owner.name})", path.resolve())
    raise InputError(f"The file {stored!r} does not exist. Put it beside {owner.name!r}.")
