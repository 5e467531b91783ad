"""Grouping sources into cases: each FLAIR with its T1s and its ground truth."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from ...common.errors import InputError
from .conventions import Role, spaced, subject_of
from .discovery import find_sources
from .scan import Reject, refuse
from .sources import Source, absolute, common_folder, stem

Choice = Path | str | None  # A file or folder, or the number or description of a series or channel.
_Given = str | int | PathLike[str] | None
_Key = tuple[Path, tuple[str, ...], str]


@dataclass(frozen=True)
class Choices:
    """What the user has said of the input, which overrules what names and tags say."""

    flair: Choice = None
    pre: Choice = None
    post: Choice = None
    truth: Path | None = None

    @classmethod
    def parse(
        cls, inputs: list[Path], flair: _Given, pre: _Given, post: _Given, truth: _Given
    ) -> tuple[list[Path], "Choices"]:
        """The inputs and choices that a user's arguments come to. A path for the FLAIR is the input."""

        def choice(given: _Given) -> Choice:
            """A path if there is one of that name, but beside an input a bare number is always a series."""
            if given is None or given == "":
                return None
            if isinstance(given, PathLike):
                return Path(given)
            text = str(given)
            return Path(text) if Path(text).exists() and not (inputs and text.isdigit()) else text

        choices = cls(choice(flair), choice(pre), choice(post), None if truth is None else Path(str(truth)))
        if isinstance(choices.flair, Path):
            if others := [path for path in inputs if absolute(path) != absolute(choices.flair)]:
                raise InputError(f"--flair {choices.flair} is the input, so {others[0]} is one too many.")
            return [choices.flair], choices
        if not inputs and choices != cls():
            raise InputError(f"{choices.flair}: no such file or folder." if choices.flair else "The FLAIR is missing.")
        return inputs, choices

    @property
    def paths(self) -> list[Path]:
        return [choice for choice in (self.flair, self.pre, self.post, self.truth) if isinstance(choice, Path)]


@dataclass
class Case:
    name: str
    flair: Source
    companions: dict[Role, Source] = field(default_factory=dict)
    chosen: set[Role] = field(default_factory=set)  # The roles that the user filled.
    unused: list[Source] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_cases(inputs: Sequence[Path], reject: Reject = refuse, choices: Choices | None = None) -> list[Case]:
    """The cases among files and folders. If `choices.flair` is a path, it must be the one input."""
    choices = choices or Choices()
    found = find_sources(inputs, reject)
    asked, groups = set(found.asked), defaultdict[_Key, list[Source]](list)
    for source in (*found.asked, *found.beside):
        groups[_key(source)].append(source)
    with_flair = {key for key, group in groups.items() if any(source.role is Role.FLAIR for source in group)}
    only_labels = all(source.role is Role.TRUTH for source in asked)
    single_files = {absolute(path) for path in inputs if path.is_file()}
    cases: dict[_Key, list[Case]] = defaultdict(list)
    labels, extras, refused = list[Source](), list[tuple[_Key, Source]](), False
    for key, group in groups.items():
        given = [source for source in group if source in asked]
        named = any(source.files[0] in single_files and source.role is Role.UNKNOWN for source in given)
        if all(source.role is Role.TRUTH for source in group) and not (choices.flair and given and only_labels):
            labels += group
        elif key not in with_flair and not named and not choices.flair and (owner := _owner(key, group, with_flair)):
            extras += [(owner, source) for source in group]
        elif given:
            try:
                cases[key] += [_case(flair, given, group, choices) for flair in _flairs(given, group, choices.flair)]
            except InputError as error:
                reject(error)
                refused = True
    for owner, source in extras:
        for case in cases[owner]:
            case.unused.append(source)
    every = [case for own in cases.values() for case in own]
    if asked and not every and not refused:
        reject(_not_a_flair(found.asked[0]))
    _adopt(labels, every)
    _name(every, common_folder(inputs))
    _add_chosen_files(every, choices)
    return every


def patient_of(case: Case) -> object:
    """What a patient's cases have in common, where that is known: BIDS sessions, or two FLAIRs of one visit."""
    flair = case.flair
    return flair.patient or (_key(flair) if flair.format == "volume" else None)


def _subject(source: Source) -> tuple[str, ...]:
    return source.subject or subject_of(source.place.name)


def _key(source: Source) -> _Key:
    return source.place, _subject(source), source.study


def _owner(key: _Key, group: list[Source], with_flair: set[_Key]) -> _Key | None:
    """The case that these are further files of, as p1_dwi_b1000 is of p1_flair."""
    place, subject, study = key
    if study:
        return None
    candidates = [(place, subject[:length], study) for length in range(len(subject) - 1, 0, -1)]
    if all(source.role is Role.OTHER for source in group):
        candidates.append((place, subject_of(place.name), study))
    return next((candidate for candidate in candidates if candidate in with_flair), None)


def _flairs(given: list[Source], group: list[Source], choice: Choice) -> list[Source]:
    """The sources to segment, of one patient's. Two files may both be, but a study or data set has one FLAIR."""
    if isinstance(choice, str):
        return [_choose(given, choice)]
    scans = [source for source in given if source.role is not Role.TRUTH] or given
    flairs = _best([source for source in scans if source.role is Role.FLAIR])
    if choice and len(scans) == 1:
        return scans
    if not flairs and len(scans) < len(group) and all(source.role is Role.TRUTH for source in scans):
        return []  # Only a label was given, and `find_cases` says so if there is nothing else.
    numbered = bool(scans[0].number)
    if not flairs and not (numbered and len(scans) > 1):
        flairs = [source for source in scans if source.role is Role.UNKNOWN]
    if not flairs and (len(scans) == 1 or not numbered):
        raise _not_a_flair(scans[0])
    if not flairs:
        kinds = ", ".join(dict.fromkeys(source.identity.what for source in scans))
        raise _undecided(scans, f"none seems to be a brain FLAIR, but {kinds}")
    if numbered and len(flairs) > 1:
        raise _undecided(scans, f"{len(flairs)} seem to be a FLAIR")
    return flairs


def _best(sources: list[Source]) -> list[Source]:
    top = max((source.rank for source in sources), default=())
    return [source for source in sources if source.rank == top]


def _not_a_flair(source: Source) -> InputError:
    identity = source.identity
    where = source.files[0] if len(source.files) == 1 else f"{source.files[0].parent}: {source.label}"
    return not_a_flair(str(where), identity.what, identity.evidence)


def not_a_flair(where: str, what: str, evidence: str) -> InputError:
    return InputError(
        f"{where} seems to be {what}, going by {evidence}, and the UNet needs a brain FLAIR. "
        "If it is one, give it with --flair."
    )


def _choose(sources: list[Source], choice: str) -> Source:
    """The source with the number or description `choice`, else the one whose description contains it."""
    text = choice.casefold()
    exact = [one for one in sources if text in (one.number, one.description.casefold())]
    matches = exact or [one for one in sources if not text.isdigit() and text in one.description.casefold()]
    if len(matches) == 1:
        return matches[0]
    if not matches and not sources[0].number:
        raise InputError(f"{choice}: no such file or folder, and no scan of {sources[0].files[0]}'s case is named so.")
    raise _undecided(sources, f"{len(matches)} match '{choice}'")


def _undecided(sources: list[Source], why: str) -> InputError:
    first = sources[0]
    holds = (
        f"{first.folder} holds {len(sources)} DICOM series"
        if first.format == "dicom"
        else f"{first.folder / first.name} has {len(sources)} sequences"
    )
    listed = (
        f"  {one.number or '-'}: {one.description or 'no description'} ({len(one.files)} files), {one.identity.what}"
        for one in sources
    )
    return InputError(
        f"{holds}, of which {why}. Choose the FLAIR by number or description with --flair, and add --pre and --post "
        "if you have them.\n" + "\n".join(listed)
    )


def _case(flair: Source, given: list[Source], group: list[Source], choices: Choices) -> Case:
    case = Case("", flair, chosen={Role.FLAIR} if choices.flair else set())
    # In before/ and after/, each FLAIR keeps the files of its own folder.
    taken = {other.folder for other in group if other.role is Role.FLAIR and other.rank == flair.rank} - {flair.folder}
    others = [source for source in group if source is not flair and source.folder not in taken]
    for role, choice in ((Role.PRE, choices.pre), (Role.POST, choices.post)):
        if isinstance(choice, str):
            case.companions[role] = _choose(group, choice)
            case.chosen.add(role)
    # With --flair, no sequence is added that the user has not named or put in that folder.
    sequences = others if not choices.flair else given if isinstance(choices.flair, Path) else []
    for role in (Role.PRE, Role.POST, Role.TRUTH):
        free = [source for source in others if source.role is role and source not in case.companions.values()]
        if role not in case.companions:
            _offer(case, role, [source for source in free if role is Role.TRUTH or source in sequences])
    case.unused += [source for source in others if source not in case.companions.values()]
    return case


def _offer(case: Case, role: Role, sources: list[Source]) -> None:
    """Fill a role with the best of `sources`, and of those the one that is named most like the FLAIR."""
    own = set(spaced(case.flair.name).split())

    def distance(source: Source) -> tuple[bool, bool, int]:
        words = len(own ^ set(spaced(source.name).split())) if role is not Role.TRUTH else 0
        return source.format != case.flair.format, source.folder != case.flair.folder, words

    best = _best([source for source in sources if (source.format == "image") == (case.flair.format == "image")])
    nearest = [source for source in best if distance(source) == min(map(distance, best))]
    if role is Role.TRUTH and len(nearest) > 1:
        listed = " and ".join(source.label for source in nearest)
        case.warnings.append(f"Not scored, since {listed} could each be the ground truth. Choose with --truth.")
    elif nearest:
        case.companions[role] = nearest[0]


def _adopt(labels: list[Source], cases: list[Case]) -> None:
    """Give labels that lie apart from their scans to the one case that they can belong to."""
    by_subject, below = defaultdict(list), defaultdict(list)
    for case in cases:
        by_subject[_subject(case.flair)].append(case)
        for folder in (case.flair.folder, *case.flair.folder.parents):
            below[folder].append(case)
    offered = defaultdict(list)
    for label in labels:
        subject = _subject(label)
        # A bare number, as in train/001 and test/001, is too common to be trusted across folders.
        owners = by_subject[subject] if len(subject) > 1 and not label.study else []
        if not owners and len(near := below[label.place]) == 1 and not label.study:
            owners = near if not label.subject or near[0].flair.format == "dicom" else []
        if len(owners) == 1 and Role.TRUTH not in owners[0].companions:
            offered[id(owners[0])].append(label)
    for case in cases:
        _offer(case, Role.TRUTH, offered[id(case)])


def _name(cases: list[Case], root: Path) -> None:
    """A case is named by its path from `root`. A folder's only stack of slices takes the folder's name."""
    counts = Counter((case.flair.folder, case.flair.format) for case in cases)
    for case in cases:
        flair = case.flair
        inside = flair.folder.relative_to(root)
        if counts[flair.folder, flair.format] == 1 and (len(flair.files) > 1 or not flair.name):
            case.name = (inside if inside.name else Path(root.name)).as_posix()
        else:
            case.name = (inside / (flair.name or stem(flair.files[0]))).as_posix()


def _add_chosen_files(cases: list[Case], choices: Choices) -> None:
    for role, choice in ((Role.PRE, choices.pre), (Role.POST, choices.post), (Role.TRUTH, choices.truth)):
        if not isinstance(choice, Path) or not cases:
            continue
        sources = find_sources([choice], refuse).asked
        if role is Role.TRUTH and choice.is_dir() and (len(cases) > 1 or len(sources) > 1):
            _add_labels(cases, sources, choice)
            continue
        if len(cases) > 1:
            raise InputError(f"{choice} is one patient's, but the input holds {len(cases)} cases.")
        sources = [source for source in sources if source.role is role] or sources
        if len(sources) != 1:
            raise InputError(f"{choice}: expected one volume of one sequence.")
        _assign(cases[0], role, sources[0])


def _add_labels(cases: list[Case], sources: list[Source], folder: Path) -> None:
    """Match a folder of label maps to the cases, by name."""

    def names(source: Source) -> tuple[str, ...]:
        return subject_of(" ".join(_subject(source)))

    labels = defaultdict(list)
    for source in [source for source in sources if source.role is Role.TRUTH] or sources:
        labels[names(source)].append(source)
    for case in cases:
        own = labels[names(case.flair)]
        if len(own) > 1:  # Slices are often named alike in every patient's folder.
            own = [source for source in own if source.folder.name == case.flair.folder.name] or _best(own)
        case.companions.pop(Role.TRUTH, None)
        case.chosen.add(Role.TRUTH)
        if len(own) == 1:
            _assign(case, Role.TRUTH, own[0])
        else:
            case.warnings.append(f"Not scored, since {folder} has {len(own) or 'no'} label maps named after it.")


def _assign(case: Case, role: Role, source: Source) -> None:
    case.unused = [other for other in case.unused if other.files != source.files]
    case.companions[role] = source
    case.chosen.add(role)
