"""The `DataLoader` that `Dataset.loader` returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from bapps._support.threads import in_threads

Batch = dict[str, Any]
Read = Callable[[Sequence[int]], Batch]


class BatchLoader(DataLoader[Batch]):
    """Reads whole batches, which saves taking them apart into rows and stacking them again.

    With `num_workers`, one thread reads ahead. Passing a batch between processes costs five times
    as much as reading it, so processes are used only if another option is about them.
    """

    def __init__(self, read: Read, count: int, **options: Any) -> None:
        self._read = read
        wants_processes = options.get("worker_init_fn") or options.get("multiprocessing_context")
        self._reads_ahead = options.get("num_workers") and not wants_processes
        super().__init__(_BatchSource(read, count), collate_fn=_as_it_is, **options)

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if not self._reads_ahead or self.batch_sampler is None:
            return super().__iter__()
        # A plain loader draws the positions, so that a seed gives one order for any workers.
        positions: Any = DataLoader(
            _BatchSource(list, 0),
            batch_sampler=self.batch_sampler,
            collate_fn=_as_it_is,
            generator=self.generator,
        )
        return in_threads(self._pinned if self.pin_memory else self._read, positions, workers=1)

    def _pinned(self, positions: Sequence[int]) -> Batch:
        can_pin = torch.accelerator.is_available()
        return {
            key: value.pin_memory() if can_pin and torch.is_tensor(value) else value
            for key, value in self._read(positions).items()
        }


class _BatchSource(Dataset[Any]):
    """What torch's loader asks for a batch."""

    def __init__(self, read: Callable[[Sequence[int]], Any], count: int) -> None:
        self.__getitems__, self._count = read, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return {key: values[0] for key, values in self.__getitems__([index]).items()}


def _as_it_is(batch: Any) -> Any:
    return batch
