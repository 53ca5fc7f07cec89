"""When a schedule fires, checked before any server starts."""

from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone_name

from ... import InputError


@dataclass(frozen=True)
class Cron:
    """A cron expression of five fields, and the time zone that it is read in."""

    expression: str
    timezone: str

    @classmethod
    def of(cls, expression: str, timezone: str | None) -> Self:
        """Return a checked cron expression, in this time zone or else in the machine's."""
        cron = cls(expression, timezone or get_localzone_name() or "UTC")
        known = available_timezones()
        if cron.timezone not in known:
            close = get_close_matches(cron.timezone, known, n=1) or ["Europe/Berlin"]
            raise InputError(f"--timezone: {cron.timezone} is unknown. Did you mean {close[0]}?")
        try:
            if len(expression.split()) != 5:
                raise CronSimError("It needs five fields")
            cron.next()
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f"--cron {expression!r}: {str(error) or 'It never fires'}. The fields are minute, "
                'hour, day, month and weekday, as in "0 2 * * *".'
            ) from None
        return cron

    def next(self) -> datetime:
        """Return the next time at which the expression fires."""
        return next(CronSim(self.expression, datetime.now(ZoneInfo(self.timezone))))

    def __str__(self) -> str:
        return f'"{self.expression}" ({self.timezone})'
