"""When a schedule is due: cron expressions and fixed intervals."""

from collections.abc import Iterator
from datetime import datetime
from itertools import count
from math import ceil

from stoker.model.errors import ConfigError
from stoker.model.times import HOUR, Duration, seconds


class Every:
    """A fixed interval, counted from the Unix epoch."""

    def __init__(self, interval: Duration) -> None:
        length = seconds(interval, "every", positive=True)
        if not length.is_integer():
            raise ConfigError(f"every must be a whole number of seconds, not {length:g}.")
        self.interval = int(length)

    def slots(self, since: float) -> Iterator[int]:
        """The due times from `since` onward, without end."""
        return count(ceil(since / self.interval) * self.interval, self.interval)

    def __str__(self) -> str:
        return f"every {self.interval} s"


class Cron:
    """A cron expression in a time zone."""

    def __init__(self, expression: str, tz: str) -> None:
        from cronsim import CronSim, CronSimError

        from stoker.scheduling.cron import standardize
        from stoker.scheduling.zones import find_zone

        if not isinstance(expression, str):
            raise ConfigError(f"cron must be a string such as '30 2 * * *', not {expression!r}.")
        self.zone = find_zone(tz)
        try:
            self.expression = standardize(expression)
            next(CronSim(self.expression, datetime(2000, 1, 1, tzinfo=self.zone)))
        except ConfigError as error:
            raise ConfigError(f"cron={expression!r} {error}") from None
        except CronSimError as error:
            raise ConfigError(f"cron={expression!r} is not valid: {error}.") from None
        except StopIteration:
            raise ConfigError(f"cron={expression!r} is never due.") from None

    def slots(self, since: float) -> Iterator[int]:
        """The due times from `since` onward."""
        from cronsim import CronSim

        start = datetime.fromtimestamp(ceil(since) - 1, self.zone)
        if start.fold:  # Begun in autumn's repeated hour, cronsim can take it for the first one.
            start = datetime.fromtimestamp(since - 2 * HOUR, self.zone)
        floor = since
        for slot in CronSim(self.expression, start):
            if (at := int(slot.timestamp())) >= floor:
                floor = at + 1
                yield at

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"
