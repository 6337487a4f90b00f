"""The `DataLoader` that `Dataset.loader` returns."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset

Batch = dict[str, Any]
Read = Callable[[Sequence[int]], Batch]

_OF_WORKERS = {"num_workers", "persistent_workers", "prefetch_factor", "timeout"}


def batch_loader(read: Read, count: int, **options: Any) -> DataLoader[Batch]:
    """A loader that reads whole batches, which saves taking them apart and stacking them again.

    Passing a batch between processes costs five times as much as reading it. So `num_workers`
    starts processes only beside an option that needs them.
    """
    if not (options.get("worker_init_fn") or options.get("multiprocessing_context")):
        options = {name: value for name, value in options.items() if name not in _OF_WORKERS}
    return DataLoader(_Batches(read, count), collate_fn=_as_it_is, **options)


class _Batches(Dataset[Batch]):
    def __init__(self, read: Read, count: int) -> None:
        self.__getitems__, self._count = read, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return {key: values[0] for key, values in self.__getitems__([index]).items()}


def _as_it_is(batch: Any) -> Any:
    return batch
