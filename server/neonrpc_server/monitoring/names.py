"""The models' names under which figures are kept. Clients choose theirs, so few are live."""

from collections.abc import Callable, Collection

MOST_NAMES, OTHER = 32, "other"
_LIVE_SECONDS = 300  # a name that has been idle for longer gives way to a new one


FolderNames = Callable[[], Collection[str]]


class Names:
    """The folder's names are always live, and take no room from those of clients."""

    def __init__(
        self, folder_names: FolderNames, forget: Callable[[str], None] = lambda name: None
    ) -> None:
        self._folder_names, self._forget = folder_names, forget
        self._of_folder: dict[str, float] = {}  # when each was last used
        self._of_clients: dict[str, float] = {}

    def label(self, name: str, now: float) -> str:
        names = self._of_clients
        if not name:
            return name
        if name in names:
            names[name] = now
            return name
        if name in self._of_folder or name in self._folder_names():
            return self._label_from_folder(name, now)
        if name == OTHER:
            return name
        if len(names) >= MOST_NAMES:
            idlest = min(names, key=names.__getitem__)
            if now - names[idlest] < _LIVE_SECONDS:
                return OTHER
            del names[idlest]
            self._forget(idlest)
        names[name] = now
        return name

    def _label_from_folder(self, name: str, now: float) -> str:
        if name not in self._of_folder:
            self._forget_removed_files(now)
        self._of_folder[name] = now
        return _apart_from_other(name)

    def _forget_removed_files(self, now: float) -> None:
        for name in self._of_folder.keys() - self._folder_names():
            if now - self._of_folder[name] >= _LIVE_SECONDS:
                del self._of_folder[name]
                self._forget(_apart_from_other(name))


def _apart_from_other(name: str) -> str:
    return f"{name}.neonrpc" if name == OTHER else name
