"""Turns a result into a combo file, with what the search measured as its `evidence`."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import shlex
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from rolecast._analysis.records import ComboResult, title
from rolecast._analysis.study import Analysis
from rolecast._analysis.verification import Recorded
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.scope import DEFAULT_ROLE
from rolecast._engine.domain.examples import Pool
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model, members_data, model_from_data
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.domain.selector import by_role
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._engine.store.study import OWN_POOL
from rolecast._serving import combo_file
from rolecast._serving.combo_file import INHERITED, as_table, endpoint_table, read_roles, role_table
from rolecast._serving.handover import NEEDS_RUNTIME, describe_edits, write_litellm
from rolecast._util.errors import RolecastWarning, UsageError, located
from rolecast._util.files import check_destination, write_file
from rolecast._util.plain_data import as_list
from rolecast._util.text import count
from rolecast._util.validation import expecting, validate

_MOST_SCORES = 1000
_TRIALS_READ = 50
_ID_LENGTH = 8

_Number = Annotated[FiniteFloat, expecting("a number")]
_Amount = Annotated[FiniteFloat, Field(ge=0), expecting("a number, 0 or more")]

_MOST_RIVALS = 12
_HEADING = """\
# The model for each role of an agent. Apply it with rolecast.use("<this file>").
# Edit `roles` freely: a role may also have `endpoints` and `fallbacks`, and one that is left out runs as written.
# The fallback `as written` sends the agent's own request when the role's model is down. Delete it to never do that.
# If you change a model, change or delete its `price`, and delete its `adaptations`.
# A `proposal` is a best guess that isn't proven. It is not served.
# Keys come from the environment and never belong here.
# Prices are in dollars per million tokens; `cost` is in dollars and `latency` in seconds, per datapoint.
"""
_NOMINAL = "# Some prices are nominal: they are made up, and so are the costs that come from them.\n"
_HOLDS_EXAMPLES = (
    "{path} holds {examples} from your dataset: users' messages, tools' results and replies, which its models see in "
    "other users' prompts. Read them before you ship it. Only its owner may read it, and git leaves it out unless it "
    "is tracked already."
)
_UNSUPPORTED = "The verdict on this combo is {!r}: the evidence doesn't support switching to it. See the summary."


def _split_scores(text: object) -> dict[str, str]:
    return dict(pair.split("=") for pair in str(text).split())


class _Gap(BaseModel):
    score: _Number


class Evidence(BaseModel):
    """People may edit it, so only `score` is needed and unknown keys are passed over."""

    score: _Number
    estimate: _Number | None = None
    interval: Annotated[tuple[FiniteFloat, FiniteFloat], expecting("two numbers, as [0.7, 0.9]")] | None = None
    cost: _Amount | None = None
    latency: _Amount | None = None
    datapoints: Annotated[int, Field(ge=1), expecting("a whole number, 1 or more")] | None = None
    trials: int | None = None
    failures: int | None = None
    unavailable: int | None = None
    versus_baseline: _Gap | None = None
    answered_by: dict[str, list[str]] = {}
    scores: Annotated[
        dict[str, FiniteFloat], BeforeValidator(_split_scores), expecting("as exported, or left out")
    ] = {}

    def recorded(self, datapoints: Iterable[str]) -> Recorded:
        """It is paired if at least half of the datapoints that were scored are among these."""
        distinct = {_short(id): self.scores[id] for id in sorted(self.scores, reverse=True)}
        shared = {id: distinct[_short(id)] for id in datapoints if _short(id) in distinct}
        estimate = self.score if self.estimate is None else self.estimate
        paired = shared if 2 * len(shared) >= len(distinct) else {}
        if len(distinct) < len(self.scores):  # An older file's interval took each copy of an input for evidence.
            return Recorded(self.score, estimate, None, len(distinct), paired)
        return Recorded(self.score, estimate, self.interval, self.datapoints or math.inf, paired)


def read_evidence(table: Mapping[Any, Any]) -> Evidence:
    if table.get("score") is None:
        raise UsageError(
            "It has no evidence to compare with. Write it again with `rolecast export`, "
            "or state the score to expect, as in `evidence: {score: 0.85}`."
        )
    evidence: Evidence = validate(Evidence, dict(table), "evidence")
    if evidence.interval and not evidence.interval[0] <= evidence.score <= evidence.interval[1]:
        raise UsageError("evidence.score lies outside evidence.interval. To state a score of your own, give only it.")
    return evidence


def comparisons(analysis: Analysis, combo: ComboResult) -> dict[str, Any]:
    """How a combo did against the baseline, and on the holdout."""
    found = {}
    if combo.name != BASELINE and (case := analysis.advice_on(combo).case) and (gap := case.gap):
        paired = {"score": gap.score.mean, "interval": gap.score.interval, "datapoints": gap.datapoints}
        found["versus_baseline"] = {name: _rounded(value) for name, value in paired.items()}
    if (holdout := analysis.holdout) and holdout.best and combo is analysis.best:
        found["holdout"] = figures_of(holdout.best)
    return found


def list_price(model: Mapping[str, Any]) -> dict[str, float] | None:
    """Evidence only: as a role's `price` it would hide the list's cache rates, its tiers and its later changes."""
    if model.keys() & {"price", "object", "drafts"} or model["name"] == AS_WRITTEN.name:
        return None
    tariff = PriceBook().for_model(model_from_data(model))
    return {"input": tariff.rates().input, "output": tariff.rates().output} if tariff else None


def figures_of(combo: ComboResult) -> dict[str, Any]:
    names = ("score", "estimate", "interval", "cost", "latency", "datapoints", "trials", "failures", "unavailable")
    return {name: _rounded(value) for name in names if (value := getattr(combo, name)) is not None}


def _rounded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_rounded(each) for each in value]
    return float(f"{value:.4g}") if isinstance(value, float) else int(value)


def details(analysis: Analysis, combo: ComboResult) -> dict[str, Any]:
    """The models that answered for a combo, and its score on each datapoint, as `id=score` words."""
    snapshot, measured = analysis.snapshot, analysis.search.measurements_of(combo)
    scores = dict(zip(measured.datapoints.tolist(), measured.scores.tolist(), strict=True))
    if held := analysis.phases["holdout"].measurements.get(combo._key):
        scores |= zip(held.datapoints.tolist(), held.scores.tolist(), strict=True)
    kept = itertools.islice(scores.items(), _MOST_SCORES)
    own = [snapshot.trials[index] for index in measured.first_trials[-_TRIALS_READ:].tolist()]
    found = {
        "answered_by": answered_by(own, itertools.islice(snapshot.trials, 4 * _TRIALS_READ)),
        "scores": " ".join(f"{_short(snapshot.datapoints[place].id)}={score:.10g}" for place, score in kept),
    }
    return {key: value for key, value in found.items() if value}


def answered_by(trials: Sequence[Trial], others: Iterable[Trial] = ()) -> dict[str, list[str]]:
    """For each role, the model names that the provider's responses gave. `others` may have paid for cached calls."""
    names, by_role = defaultdict[tuple[str, str], set[str]](set), defaultdict[str, set[str]](set)
    for call in (call for trial in itertools.chain(trials, others) for call in trial.calls):
        if call.answered_by and call.kind == "chat" and not call.scoring:
            names[call.role, call.model].add(call.answered_by)
    for call in (call for trial in trials for call in trial.calls):
        by_role[call.role] |= names[call.role, call.model]
    return {role: sorted(found) for role, found in sorted(by_role.items()) if found}


def _short(id: str) -> str:
    """Without the `-2` that ends a copy's."""
    return id.partition("-")[0][:_ID_LENGTH]


def export(
    analysis: Analysis, path: str | os.PathLike[str], combo: ComboResult | str | None = None, format: str = "rolecast"
) -> Path:
    if format not in ("rolecast", "litellm"):
        raise UsageError(f"There is no format {format!r}. Choose 'rolecast' or 'litellm', or print(result.edits()).")
    chosen = choose_combo(analysis, combo)
    if format == "litellm":
        return _export_litellm(analysis, path, chosen, named=combo is not None)
    old_text = replaced_text(path)
    old = combo_file.parse(old_text) or {}
    # With no baseline nothing can be proven, which is no reason to replace what a file serves.
    serving = bool(old.get("roles") or old.get("cascade"))
    if combo is not None or _is_proven(analysis, chosen) or (analysis.baseline is None and not serving):
        _warn_if_unsupported(analysis, chosen, stacklevel=4)
        data = _whole_file(analysis, chosen)
        with located(path):
            data = _with_backups(data, old.get("roles") or {}, analysis.snapshot)
        return _write(path, _text(analysis, _with_old_examples(_falling_back(data, old), old)), old)

    if serving or analysis.baseline is None:
        text, served = old_text, "what it served"
    else:
        text, served = _text(analysis, _whole_file(analysis, analysis.baseline)), "the agent as written"
    if has_guess := analysis.advice.ground not in ("blind", "unchanged"):
        proposal = {key: value for key, value in _whole_file(analysis, chosen).items() if key != "rivals"}
        sections = {"version": combo_file.VERSION, "proposal": _falling_back(proposal, old)}
        text = combo_file.with_sections(text, sections)
    written = _write(path, text, old)
    holds = ", and holds the best guess as its proposal" if has_guess else ""
    warnings.warn(_unproven(analysis, f"{path} keeps serving {served}{holds}"), RolecastWarning, stacklevel=3)
    return written


def _write(path: str | os.PathLike[str], text: str, old: Mapping[str, Any]) -> Path:
    """A file with examples quotes users' data."""
    if not (examples := _count_examples(combo_file.parse(text))):
        return write_file(path, text, combo_file.KIND)
    if old and not _count_examples(old):  # A file keeps its mode when it is replaced.
        with suppress(OSError):
            os.chmod(path, 0o600)
    written = write_file(path, text, combo_file.KIND._replace(private=True))
    holds = _HOLDS_EXAMPLES.format(path=path, examples=count(examples, "example"))
    warnings.warn(holds, RolecastWarning, stacklevel=4)
    return written


def _count_examples(data: Mapping[str, Any]) -> int:
    return sum(len(part.get("examples") or ()) for part in (data, data.get("proposal") or {}))


def taught_roles(snapshot: StudySnapshot, combo: ComboResult) -> dict[str, str]:
    """Role to label, where the combo's model has `examples`."""
    if combo.name == BASELINE:
        return {}
    labels = combo.combo if combo.name is None else snapshot.contenders[combo.name] or {}
    return {
        role: label
        for role, label in labels.items()
        if any("examples" in model for model in members_data(snapshot.models[label]))
    }


def _examples_for(snapshot: StudySnapshot, taught: Mapping[str, str]) -> list[Any]:
    """Those that the combo was measured with. All its roles have the same pool."""
    pools = snapshot.study.outcome.examples if snapshot.study else {}
    pool = Pool(pools.get(next(iter(taught.values())), pools.get(OWN_POOL, [])))
    return [{key: value for key, value in example.items() if value} for example in pool.of(*taught)]


def _with_old_examples(data: dict[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """For the roles and fallbacks that were taken over from the file that is replaced."""
    if old.get("examples") is None:
        return data
    new, choices = Pool(data.get("examples", [])), read_roles(data.get("roles", {}))
    taught = [role for role, choice in choices.items() if any(model._wants_examples for model in choice.models)]
    lacking = [role for role in taught if not new.of(role)]
    return data | {"examples": [*new.examples, *Pool(old["examples"]).of(*lacking)]} if lacking else data


def replaced_text(path: str | os.PathLike[str]) -> str:
    """The combo file that is at `path`, if any. It raises for anything else, or for one that can't be read."""
    check_destination(path, combo_file.KIND)
    if not os.path.isfile(path) or not (text := combo_file.read_text(path)).strip():
        return ""
    try:
        combo_file.from_data(combo_file.parse(text))
    except UsageError as error:
        raise UsageError(f"{path} was left alone. Correct it, delete it, or name another file. {error}") from None
    return text


def _is_proven(analysis: Analysis, combo: ComboResult) -> bool:
    return analysis.advice_on(combo).verdict == "switch"


def served_data(analysis: Analysis, combo: ComboResult | str | None, stacklevel: int) -> dict[str, Any]:
    """What `use(result)` serves. Warnings go to the user's line, `stacklevel` calls up."""
    chosen = choose_combo(analysis, combo)
    if combo is None and analysis.baseline and not _is_proven(analysis, chosen):
        warnings.warn(_unproven(analysis, "the agent runs as written"), RolecastWarning, stacklevel=stacklevel)
        chosen = analysis.baseline
    _warn_if_unsupported(analysis, chosen, stacklevel + 1)
    return {"version": combo_file.VERSION, **_falling_back(_file_data(analysis, chosen), {})}


def _export_litellm(analysis: Analysis, path: str | os.PathLike[str], chosen: ComboResult, *, named: bool) -> Path:
    if not (named or _is_proven(analysis, chosen)) and (analysis.baseline or os.path.exists(path)):
        raise UsageError(_unproven(analysis, f"{path} wasn't written, as a proxy would serve it at once"))
    _warn_if_unsupported(analysis, chosen, stacklevel=5)
    entry = entry_data(analysis, chosen)
    if cascade := entry.get("cascade"):
        raise UsageError(f"{cascade!r} is a cascade, which a proxy can't run. Pass one of result.frontier as combo=.")
    return write_litellm(path, read_roles(entry["roles"]), only_as_measured=not named)


def edits(analysis: Analysis, combo: ComboResult | str | None) -> str:
    chosen = choose_combo(analysis, combo)
    if combo is None and analysis.baseline and not _is_proven(analysis, chosen):
        raise UsageError(_unproven(analysis, "there is nothing to edit yet"))
    _warn_if_unsupported(analysis, chosen, stacklevel=4)
    entry = entry_data(analysis, chosen)
    if "cascade" in entry:
        return f"{NEEDS_RUNTIME}. {entry['cascade']!r} is a cascade, which checks each run and may run it again."
    models = {role: choice.endpoints[0] for role, choice in read_roles(entry["roles"]).items()}
    named = [] if combo is None else ["--combo", "best" if chosen is analysis.best else title(chosen)]
    return describe_edits(analysis.snapshot, models, shlex.join([analysis.snapshot.name, *named]))


def _unproven(analysis: Analysis, outcome: str) -> str:
    return (
        f"The best combo isn't proven (the verdict is {analysis.advice.verdict!r}), so {outcome}. "
        "To take it all the same, pass combo=result.best."
    )


def _warn_if_unsupported(analysis: Analysis, chosen: ComboResult, stacklevel: int) -> None:
    if chosen.name != BASELINE and (verdict := analysis.advice_on(chosen).verdict) in ("keep", "unsure", "none"):
        warnings.warn(_UNSUPPORTED.format(verdict), RolecastWarning, stacklevel=stacklevel)


def _text(analysis: Analysis, data: dict[str, Any]) -> str:
    heading = _HEADING + (_NOMINAL if analysis.snapshot.nominal_prices else "")
    return heading + combo_file.dump({"version": combo_file.VERSION, **data})


def _whole_file(analysis: Analysis, chosen: ComboResult) -> dict[str, Any]:
    """With what only `verify` needs, which takes a reading of the trials."""
    data = _file_data(analysis, chosen)
    data["evidence"] |= details(analysis, chosen)
    return data


def _file_data(analysis: Analysis, chosen: ComboResult) -> dict[str, Any]:
    """The sections, in the order in which people read them."""
    data = entry_data(analysis, chosen)
    if patterns := analysis.snapshot.patterns:
        data["patterns"] = patterns
    if prices := analysis.snapshot.prices:
        data["prices"] = prices
    data["evidence"] = data.pop("evidence") | comparisons(analysis, chosen)
    data["study"] = _study(analysis)
    if chosen.name != BASELINE:
        data["study"]["verdict"] = analysis.advice_on(chosen).verdict
        if analysis.baseline:
            models = dict(analysis.snapshot.baseline_models)
            data["baseline"] = {"models": models, "evidence": figures_of(analysis.baseline)}
    # A file holds users' text only for the combo that was asked for.
    rivals = [each for each in analysis.frontier if each is not chosen and not taught_roles(analysis.snapshot, each)]
    nearest = sorted(rivals, key=lambda rival: abs((rival.score or 0.0) - (chosen.score or 0.0)))[:_MOST_RIVALS]
    if nearest:
        data["rivals"] = [entry_data(analysis, rival) for rival in rivals if rival in nearest]
    if analysis.snapshot.callers:
        data["measured"] = sorted(analysis.snapshot.callers, key=lambda caller: (caller["role"], str(caller)))
    if taught := taught_roles(analysis.snapshot, chosen):
        data["examples"] = _examples_for(analysis.snapshot, taught)
    return data


def entry_data(analysis: Analysis, combo: ComboResult) -> dict[str, Any]:
    snapshot, figures = analysis.snapshot, figures_of(combo)
    if combo.name == BASELINE:
        return {"name": BASELINE, "roles": {}, "evidence": figures}
    labels = combo.combo if combo.name is None else snapshot.contenders[combo.name]
    if labels is None:
        return {"cascade": combo.name, "evidence": figures}
    roles = {role: role_table(label, snapshot.models[label], snapshot.adaptations) for role, label in labels.items()}
    prices = {role: list_price(snapshot.models[label]) for role, label in labels.items()}
    if listed := {role: price for role, price in prices.items() if price}:
        figures["list_prices"] = listed
    return {**({"name": combo.name} if combo.name else {}), "roles": roles, "evidence": figures}


def choose_combo(analysis: Analysis, combo: object) -> ComboResult:
    if combo is None:
        if analysis.best is not None and analysis.best._never_worked:
            raise UsageError("Every trial of the best combo failed, so there is none to use. The report shows why.")
        if analysis.best is not None:
            return analysis.best
        if analysis.closest is None:
            raise UsageError("No combo was measured, so there is none to use. Print the result to see why.")
        raise UsageError(
            "No combo meets the goal's limits, so there is no winner. To take the closest all the same, "
            "pass combo=result.closest."
        )
    measured = [*analysis.combos, *([analysis.baseline] if analysis.baseline else [])]
    for each in measured:
        if combo in (each, each.name) or (each.name is None and combo == each.combo):
            return each
    names = ", ".join(repr(each.name) for each in measured if each.name)
    raise UsageError(
        f"This result has no combo {combo!r:.200}. Pass one of result.combos or result.frontier"
        + (f", or one of the names {names}." if names else ".")
    )


def _study(analysis: Analysis) -> dict[str, Any]:
    snapshot = analysis.snapshot
    goal = {name: float(value) for name, value in dataclasses.asdict(snapshot.goal).items() if value is not None}
    return {
        "name": snapshot.name,
        "date": datetime.fromtimestamp(snapshot.created, UTC).date().isoformat(),
        "goal": {name: value for name, value in goal.items() if value or name.startswith(("min_", "max_"))},
        "combos_tried": len(analysis.combos),
        "stop_reason": snapshot.stop_reason,
        **{name: True for name in ("unlabelled", "some_labelled", "against_today") if getattr(snapshot, name)},
        **({"stand_ins": list(snapshot.stand_ins)} if snapshot.stand_ins else {}),
        **({"nominal_prices": True} if snapshot.nominal_prices else {}),
    }


def _falling_back(data: dict[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """With `as written` as each swapped role's last fallback, unless somebody deleted it from the old file."""
    was_exported = old.get("version") == combo_file.VERSION and "study" in old
    declined = _lacking_as_written(old) if was_exported else set()
    for role in _lacking_as_written(data) - declined:
        table = data["roles"][role]
        table["fallbacks"] = [*as_list(table.get("fallbacks")), AS_WRITTEN.name]
    return data


def _lacking_as_written(data: Mapping[str, Any]) -> set[str]:
    """The roles whose calls never end up with the agent's own model."""
    return {
        role
        for role, choice in read_roles(data.get("roles") or {}).items()
        if all((model.to if isinstance(model, Composite) else model)._swaps for model in choice.models)
    }


def _with_backups(data: dict[str, Any], old_roles: Mapping[str, Any], snapshot: StudySnapshot) -> dict[str, Any]:
    """A new file's data, with the endpoints and fallbacks that people wrote in the file that it replaces."""
    roles, has_roles = dict(data.get("roles", {})), "roles" in data  # A cascade has none.
    for role, written in by_role(old_roles).items():
        old, today = read_roles({role: written})[role], snapshot.todays_model(role)
        table, has_backups = as_table(written), any(model._swaps for model in old.models[1:])
        new = roles.get(role, {"model": AS_WRITTEN.name})
        first = read_roles({role: new})[role].endpoints[0]
        was_measured = not first._swaps and today == old.endpoints[0].label  # As when the agent applies this file.
        never_met = has_backups and today is None and role not in (*roles, DEFAULT_ROLE)
        if has_roles and (was_measured or never_met):
            roles[role] = table
        elif has_backups:
            if not has_roles:
                raise UsageError(
                    f"Role {role!r} has endpoints or fallbacks, for which the new combo has no place, so the file "
                    "was left alone. Export to another file, or delete that role from this one."
                )
            roles[role] = new | _backups(table, old.endpoints[0], first)
    return data | {"roles": roles} if roles else data


def _backups(written: Mapping[str, Any], was: Model, new: Model) -> dict[str, list[Any]]:
    """An endpoint that can only be for the old model becomes a fallback on that model."""
    same_model = (was.name, was.params) == (new.name, new.params)
    plain = new._swaps and new.instance is None and not isinstance(new, Composite)
    inherited = {key: written[key] for key in ("model", *INHERITED) if key in written}
    endpoints, moved = [], []
    for endpoint in as_list(written.get("endpoints")):
        table = endpoint_table(endpoint)
        only_an_address = table.keys() <= {"base_url", "api_key_env"} and was.provider == new.provider
        if plain and (same_model or only_an_address):
            endpoints.append(endpoint)
        else:
            moved.append(table if "object" in table else inherited | table)
    fallbacks = [each for each in as_list(written.get("fallbacks")) if new._swaps or each != AS_WRITTEN.name]
    backups = {"endpoints": endpoints, "fallbacks": [*moved, *fallbacks]}
    return {key: value for key, value in backups.items() if value}
