"""Parsing of dates and times of day. An ambiguous day/month order is an error."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from tapcast.errors import BadInputError
from tapcast.schema.times import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.option_names import format_option
from tapcast.tables.options import DateOrder
from tapcast.tables.parsing.columns import Column, factorize
from tapcast.tables.parsing.numbers import parse_plain_numbers

TimeKind = Literal["stamp", "date", "clock"]

TIME_NAME = (
    r"time|date|stamp|epoch|^(ts|dt|t_?utc|utc|day)$|zeit|datum|dátum|fecha|hora|heure|^data$"
    r"|时间|日期|时刻|時間|日時|время|дата"
)

# English, German, French, Spanish, Portuguese, Italian and Dutch, by their first letters.
_MONTHS = (
    "jan|ene|gen", "feb|fév|fev", "mar|mär|mrz|mrt|maa", "apr|avr|abr", "may|mai|mag|mei",
    "jun|juin|giu", "jul|juil|lug", "aug|aoû|aou|ago", "sep|set", "oct|okt|out|ott", "nov",
    "dec|dez|déc|dic",
)  # fmt: skip
_MONTH = rf"(?:{'|'.join(_MONTHS)})\p{{L}}*"
_GAP = r"[-/., 年月]{1,2}"
_DATE = (
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<a>\d{{4}}|\d\d?|{_MONTH}){_GAP}(?P<b>\d\d?|{_MONTH}){_GAP}(?P<c>\d{{4}}|\d\d?)[日.]?"
)
_CLOCK = (
    r"(?P<before>上午|下午)? ?(?P<hour>\d\d?)"
    r"(?:[:.h时](?P<minute>\d\d?)(?:[:.分](?P<second>\d\d?)(?:[.,:](?P<fraction>\d{1,9}))?)?)?"
    r"[时分秒]? ?(?P<after>[ap]\.? ?m\.?)? ?"
    r"(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
    r"(?: [a-z]{1,3}t)?"  # CST and its like name several zones each, so the user's zone decides
)
_STAMP = rf"^{_DATE}(?:(?:[ t_,-]+|\b){_CLOCK})?$"
_CLOCK_AFTER_DATE = r"[0-9日]((?: [上下]午)?[ T][0-9]{1,2}:[0-9].*)$"
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(?:[ t_-]?(\d\d):?(\d\d)?:?(\d\d)?)?(z|[-+]\d{4})?$"
_BARE_CLOCK = r"^(?:(?:上午|下午) ?)?\d\d?(?::\d\d|\.\d\d\.\d\d$| ?[ap]m$)"
_WORDS_AFTER_CLOCK = r"\d[^\p{L}]*\p{L}{5}|\d \p{L}+ \p{L}{4}"  # as in a remark
_PREFIX = r"^\p{L}[^\d]{0,15}"  # the D- of D-1/3/26, or a weekday in any language
_DOTTED_DATE = r"^(0?[1-9]|[12]\d|3[01])\.(0[1-9]|1[0-2])\.\d\d$"
_NORMALIZATIONS = (
    (r"^(?:1899-12-3[01]|1900-01-01)[ t]", ""),  # a spreadsheet's day 0, before a time of day
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)([ t]\d\d?:)", "$1-$2-$3$4"),
    (_COMPACT, "$1-$2-$3 $4:$5:$6 $7"),
    (r" ?:+ ", " "),  # the parts that a compact time left out
    (r"^(\d\d?)([a-z]{3})(\d{4}|\d\d):?", "$1-$2-$3 "),  # 14mar2026:15:30
    (r"(\d[ t_]\d\d)-(\d\d)-(\d\d)$", "$1:$2:$3"),  # as in a file's name
)
_SERIAL_OF_1970 = 25_569  # a spreadsheet's number for 1970-01-01, in days
_MAX_OFFSETS = 3  # different UTC offsets in a column: winter, summer and UTC itself


@dataclass(frozen=True)
class Timestamps:
    """A column read as times, in microseconds; null where a cell has no time, or no offset."""

    local: pl.Series
    offset: pl.Series
    assumptions: tuple[str, ...] = ()


def _normalize_text(cells: pl.Series) -> pl.Series:
    text = cells.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    text = text.str.strip_chars("'=\"")
    for pattern, replacement in _NORMALIZATIONS:
        text = text.str.replace(pattern, replacement)
    return text.str.strip_chars()


def _normalize_dates(cells: pl.Series, codes: pl.Series | None = None) -> pl.Series:
    """Normalise `cells`, stripping a text prefix unless most already parse as dates.

    If `cells` are a column's distinct texts, `codes` gives each row's index into them.
    """
    text = _normalize_text(cells)
    dated = text.str.contains(_STAMP)
    dated = dated if codes is None else dated.gather(codes)
    if 2 * dated.sum() > dated.count() or not text.str.contains(_PREFIX).any():
        return text
    return _normalize_text(text.str.replace(_PREFIX, ""))


def has_prefixed_dates(column: Column, is_time_column: bool) -> bool:
    """Return True if most cells are dates after a text prefix.

    A lot number such as L-12-3-45 counts only if `is_time_column`.
    """
    sample = column.sample().text
    dated = sample.str.contains(_PREFIX) & (
        sample.str.contains(r"\d/\d|\d{4}\D\d") | is_time_column
    )
    return 2 * (dated & _normalize_dates(sample).str.contains(_STAMP)).sum() > len(sample)


def classify_time_column(column: Column, is_time_column: bool) -> TimeKind | None:
    """Return the kind of time in most cells of `column`, or None.

    Plain numbers and prefixed dates count only if `is_time_column`.
    """
    if 2 * column.get_cells_of_type("instant").count() > column.count:
        return "stamp"
    if not is_time_column and column.cells.columns == ["number"]:
        return None
    sample = column.sample().labels
    if not is_time_column:
        sample = sample.set(sample.str.contains(r"^[-+]?[0-9]+([.,][0-9]+)?$"), None)
    if 2 * sample.count() <= len(sample):
        return None
    text = _normalize_text(sample)
    clocks = text.filter(text.str.contains(_BARE_CLOCK) & ~text.str.contains(_WORDS_AFTER_CLOCK))
    # 18.03.26 is a date, unless the column also has the likes of 18.30.00.
    if 2 * len(clocks) > len(sample) and not clocks.str.contains(_DOTTED_DATE).all():
        return "clock"
    parts = (
        (_normalize_dates(sample) if is_time_column else text)
        .str.extract_groups(_STAMP)
        .struct.unnest()
    )
    if 2 * parts["a"].count() > len(sample):
        return "stamp" if (_compute_time_and_offset(parts)["time"] > 0).any() else "date"
    serials = _convert_numeric_times(parse_plain_numbers(sample)).drop_nulls()
    if is_time_column and 2 * len(serials) > len(sample):
        return "stamp" if (serials % DAY != 0).any() else "date"
    return None


def read_timestamps(name: str, column: Column, order: DateOrder | None) -> Timestamps:
    instants = column.get_cells_of_type("instant").cast(pl.Int64)
    local = _mask_implausible_times(
        column.get_cells_of_type("time").cast(pl.Int64).fill_null(instants)
    )
    needs_parsing = local.is_null() & column.filled
    if not needs_parsing.any():
        return Timestamps(local, instants * 0)
    # In long form each time comes once for every tag.
    cells, codes = factorize(column[needs_parsing].labels)
    stamps = _parse_text_timestamps(name, cells, (local // DAY).drop_nulls().unique(), order)
    rows = needs_parsing.arg_true()
    return Timestamps(
        local.scatter(rows, stamps.local.gather(codes)),
        (instants * 0).scatter(rows, stamps.offset.gather(codes)),
        stamps.assumptions,
    )


def _mask_implausible_times(times: pl.Series) -> pl.Series:
    return times.set(~times.is_between(EARLIEST + 2 * DAY, LATEST).fill_null(True), None)


def _parse_text_timestamps(
    name: str, cells: pl.Series, native_days: pl.Series, order: DateOrder | None
) -> Timestamps:
    """Parse the text `cells`. `native_days` are the column's typed dates, in days since 1970."""
    # Dates and times of day repeat, so split each cell and parse the distinct values of each. A
    # cell that does not split is parsed whole by the same patterns.
    clock_cells = cells.str.extract(_CLOCK_AFTER_DATE)
    dates, date_codes = factorize((cells.str.strip_suffix(clock_cells) + " 0:00").fill_null(cells))
    clocks, clock_codes = factorize(clock_cells)
    time_of_day = _parse_time_of_day(_normalize_text(clocks).str.strip_prefix("t"))[clock_codes]
    is_unsplit = clock_cells.is_null()
    # Among typed times, a cell with words before its date is a remark.
    text = _normalize_text(dates) if len(native_days) else _normalize_dates(dates, date_codes)
    parts = text.str.extract_groups(_STAMP).struct.unnest()
    # Exclude remarks that start like a timestamp from date-order inference.
    stamps = date_codes.filter(is_unsplit | time_of_day["matched"]).unique()
    parts = parts.select(pl.when(pl.row_index().is_in(stamps.implode())).then(pl.all()))
    days, assumption = _parse_days(name, parts, order)
    _reject_partly_converted_dates(name, parts.select("a", "b", "c").drop_nulls(), native_days)
    clock = _compute_time_and_offset(parts)
    parsed_times = (days * DAY + clock["time"]).gather(date_codes) + time_of_day["time"].set(
        is_unsplit, 0
    )
    offset = clock["offset"].gather(date_codes)
    offset = offset.fill_null(
        time_of_day["offset"].set(parts["a"].is_null().gather(date_codes), None)
    )
    if offset.drop_nulls().n_unique() > _MAX_OFFSETS:
        raise BadInputError(
            f"{name}: these look like periods, as in 08:00-09:00; give one time a row"
        )
    # Seconds since 1970 are UTC by definition, and a spreadsheet's serial numbers are local.
    numbers = parse_plain_numbers(dates)
    is_epoch = parsed_times.is_null() & (numbers > 1e6).fill_null(False).gather(date_codes)
    local = _mask_implausible_times(
        parsed_times.fill_null(_convert_numeric_times(numbers).gather(date_codes))
    )
    return Timestamps(local, offset.set(is_epoch, 0), (assumption,) if assumption else ())


def read_clock(cells: pl.Series) -> Timestamps:
    """Parse times of day given as 08:30, 0830, whole hours or a fraction of a day."""
    number = parse_plain_numbers(cells)
    if 2 * number.count() > cells.count() and (number.drop_nulls() <= 1).all():
        time = (number * (DAY // SECOND)).round().cast(pl.Int64, strict=False) * SECOND
        return Timestamps(time, time.clear(len(time)))
    texts, codes = factorize(cells)
    # Neither a period such as 08:00-09:00 nor 8.5 is a time of day.
    text = _normalize_text(texts).str.replace(r"^\d\d?((:\d\d)? ?- ?\d\d?(:\d\d)?|\.\d)$", "")
    digits = text.filter(text.str.contains(r"^[0-9]+$")).str.len_chars().to_numpy().max(initial=0)
    if digits > 2:
        text = text.str.zfill(4 if digits <= 4 else 6).str.replace(
            r"^(\d\d)(\d\d)(\d\d)?$", "$1:$2:$3"
        )
        text = text.str.strip_suffix(":")
    clock = _parse_time_of_day(text)[codes]
    return Timestamps(clock["time"], clock["offset"])


def _parse_time_of_day(text: pl.Series) -> pl.DataFrame:
    """Return each text's `time` and `offset`, and whether it `matched` the clock pattern."""
    parts = text.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    matched = parts["hour"].is_not_null()
    return _compute_time_and_offset(parts).with_columns(
        pl.when(matched).then("time").name.keep(), matched=matched
    )


def _convert_numeric_times(numbers: pl.Series) -> pl.Series:
    """Convert serial days (1954-2119) or Unix s, ms, µs or ns (1995-2096) to microseconds."""
    number = pl.col("number")
    # Round serial days to whole seconds, since they are rarely exported more precisely.
    seconds = ((number - _SERIAL_OF_1970) * (DAY // SECOND)).round()
    times = [pl.when(number.is_between(20_000, 80_000)).then(seconds * SECOND)]
    for per_second in (1, 1e3, 1e6, 1e9):
        in_range = (number / per_second).is_between(8e8, 4e9)
        times.append(pl.when(in_range).then((number * (SECOND / per_second)).round()))
    return numbers.to_frame("number").select(pl.coalesce(times).cast(pl.Int64)).to_series()


def _compute_time_and_offset(parts: pl.DataFrame) -> pl.DataFrame:
    def get_field(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    half = pl.coalesce("before", "after").str.head(1)
    afternoon = half.is_in(["p", "下"]).cast(pl.Int64)
    on_12 = half.is_not_null() & (get_field("hour") <= 12)
    hour = pl.when(on_12).then(get_field("hour") % 12 + 12 * afternoon).otherwise(get_field("hour"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False)
    time = (
        hour * HOUR
        + get_field("minute") * MINUTE
        + get_field("second") * SECOND
        + fraction.fill_null(0)
    )
    valid = (time <= DAY) & (get_field("minute") < 60) & (get_field("second") <= 60)
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset = sign * (get_field("zone_hour") * HOUR + get_field("zone_minute") * MINUTE)
    return parts.select(
        time=pl.when(valid & (get_field("zone_hour") <= 14)).then(time),
        offset=pl.when(pl.coalesce("utc", "sign").is_not_null()).then(offset),
    )


def _parse_days(
    name: str, parts: pl.DataFrame, order: DateOrder | None
) -> tuple[pl.Series, str | None]:
    """Return days since 1970, and any assumption made to infer the order if `order` is None."""
    fields = parts.select("a", "b", "c")
    dates = fields.drop_nulls().unique(maintain_order=True)
    orders: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
    days = {
        candidate_order: _parse_days_in_order(dates, candidate_order) for candidate_order in orders
    }
    unparsed_counts = {
        candidate_order: days[candidate_order].null_count() for candidate_order in orders
    }
    best_orders = [
        candidate_order
        for candidate_order in orders
        if unparsed_counts[candidate_order] == min(unparsed_counts.values())
    ]
    assumption = None
    if order is None:
        order, assumption = _infer_date_order(
            name, dates, {candidate_order: days[candidate_order] for candidate_order in best_orders}
        )
    chosen = days[order]
    # A date that is valid only in another order indicates a wrong order, not a typo.
    for other in orders:
        is_conflict = chosen.is_null() & days[other].is_not_null()
        if is_conflict.any() and (other != "ymd" or order not in best_orders):
            raise BadInputError(
                f"{name}: {'/'.join(dates.filter(is_conflict).row(0))} cannot be in the order "
                f"{order}; "
                f"check {format_option('date_order')}, and that all dates are written one way"
            )
    dated = dates.with_columns(days=chosen)
    return fields.join(dated, on=fields.columns, how="left", maintain_order="left")[
        "days"
    ], assumption


def _reject_partly_converted_dates(name: str, dates: pl.DataFrame, native_days: pl.Series) -> None:
    """Raise BadInputError if only days 1 to 12 were converted to dates.

    A spreadsheet with the opposite date order does that, swapping their day and month.
    """
    numbers = dates.select(pl.all().cast(pl.Int64, strict=False))
    native_day_numbers = native_days.cast(pl.Date).dt.day().cast(pl.Int64)
    converted = pl.concat([numbers.filter(pl.col("a") > 999)["c"], native_day_numbers])
    left = numbers.filter(pl.col("c") > 999)
    if (
        len(converted)
        and len(left)
        and (converted <= 12).all()
        and ((left["a"] > 12) | (left["b"] > 12)).all(ignore_nulls=False)
    ):
        raise BadInputError(
            f"{name}: dates up to the 12th are written one way and later ones another, as when a "
            "spreadsheet has swapped day and month; use the file as it was first exported"
        )


def _infer_date_order(
    name: str, dates: pl.DataFrame, days: dict[DateOrder, pl.Series]
) -> tuple[DateOrder, str | None]:
    first = next(iter(days))
    if all(reading.equals(days[first]) for reading in days.values()):
        return first, None
    # With two-digit years, the year is whichever end changes less often.
    short = dates.filter(~pl.col("a").str.contains(r"^\d{4}"))
    starts, ends = short["a"].n_unique(), short["c"].n_unique()
    if "ymd" in days and starts != ends:
        left = {order: days[order] for order in days if (order == "ymd") == (starts < ends)}
        end = "first" if starts < ends else "last"
        return _infer_date_order(name, dates, left)[
            0
        ], f"in {name}, the year is the {end} number of a date"
    differing = pl.DataFrame(dict(days)).select(pl.max_horizontal("*") != pl.min_horizontal("*"))
    example = dates.row(differing.to_series().arg_max() or 0)
    raise MissingOptionError(
        f"{name}: the dates, such as {'/'.join(example)}, do not show which number is the day; "
        f"give {' or '.join(format_option('date_order', order) for order in days)}",
        date_order=first,
    )


def _parse_days_in_order(dates: pl.DataFrame, order: DateOrder) -> pl.Series:
    """Return days since 1970. A four-digit leading year or a month name overrides `order`."""
    a, b, c = (pl.col(name) for name in "abc")

    def parse_date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        for number, names in enumerate(_MONTHS, start=1):
            month = month.str.replace(rf"^(?:{names}).*", str(number))
        year = year.str.replace(r"^([7-9]\d)$", "19$1").str.replace(r"^(\d\d)$", "20$1")
        text = pl.when(year.str.len_chars() == 4).then(
            pl.concat_str(year, month, day, separator="-")
        )
        return text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)

    days_by_order = {
        "dmy": parse_date(c, b, a),
        "mdy": parse_date(c, a, b),
        "ymd": parse_date(a, b, c),
    }
    day = (
        pl.when(a.str.contains(r"^\d{4}")).then(days_by_order["ymd"])
        .when(a.str.contains(r"\D")).then(days_by_order["mdy"])
        .when(b.str.contains(r"\D")).then(days_by_order["dmy"])
        .when((c.str.len_chars() == 4) & (order == "ymd")).then(None)
        .otherwise(days_by_order[order])
    )  # fmt: skip
    return dates.select(day).to_series()
