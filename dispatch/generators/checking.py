"""Generates in the real runtime, and compares each step's logits and token with eager's."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dispatch import progress
from dispatch.generators import language_model, texts
from dispatch.precision.measuring import SECONDS, centred, relative_error
from dispatch.processes.child import CallError
from dispatch.targets.generation import Description
from dispatch.targets.runner import Runner
from dispatch.verification import running

_STEPS = 8


class Trial(NamedTuple):
    """Prompts to generate from together, and tokens that follow the answer to a single one."""

    prompts: list[Tensor]
    reply: Tensor | None = None

    @property
    def is_padded(self) -> bool:
        """Whether the prompts differ in length."""
        return len({len(prompt) for prompt in self.prompts}) > 1

    def __str__(self) -> str:
        lengths = ", ".join(str(len(prompt)) for prompt in self.prompts)
        return f"prompts of {lengths} tokens" + " and a reply" * (self.reply is not None)


class Findings(NamedTuple):
    """What a folder did in the runtime.

    Attributes:
        faults: What went wrong in each trial that failed.
        error: The largest error of the logits in any other trial.
        tokenizer_fault: How the runtime's tokenizer differs from the model's, if it does.
    """

    faults: list[tuple[Trial, str]]
    error: float
    tokenizer_fault: str | None


class Checker:
    """Checks folders of one model."""

    def __init__(
        self,
        model: torch.nn.Module,
        description: Description,
        samples: Sequence[Tensor],
        runner: Runner,
    ) -> None:
        self._model, self._description, self._runner = model, description, runner
        self._steps = max(1, min(_STEPS, description.context_length // 8))
        # The runtime takes a padding token at the end of a prompt for padding.
        padding = description.padding_token
        self._samples = [torch.where(row == padding, int(not padding), row) for row in samples]

    def trials(self, count: int) -> Iterator[Trial]:
        """Yield trials of each kind that a user can make, and then up to `count` whole samples."""
        room, joined = self._description.context_length - self._steps, torch.cat(self._samples)

        def part(start: int, length: int) -> Tensor:
            return joined[torch.arange(start, start + min(length, room // 3)) % len(joined)]

        yield Trial([part(0, 1)])
        yield Trial([part(0, 70)], reply=part(70, 5))
        yield Trial([part(0, 6), part(6, 6)])
        yield Trial([part(0, 4), part(4, 21), part(25, 2)])
        yield from (Trial([sample[:room]]) for sample in self._samples[:count])

    def check(self, model_file: pathlib.Path, tolerance: float, trials: list[Trial]) -> Findings:
        """Run the trials, and the tokenizer."""
        faults, errors = [], [0.0]
        with running.opened(model_file, self._runner) as run:
            for number, trial in enumerate(trials):
                progress.step(f"Generating, trial {number + 1} of {len(trials)}")
                try:
                    error, fault = self._compare(trial, *run(self._feeds(trial), SECONDS))
                except CallError as failure:
                    error, fault = 0.0, f"{self._runner.name} failed: {failure}"
                if error > tolerance:
                    fault = f"the logits have an error of {error:.2g}, above {tolerance:.2g}"
                if fault:
                    faults.append((trial, fault))
                else:
                    errors.append(error)
            return Findings(faults, max(errors), self._tokenizer_fault(run))

    def _feeds(self, trial: Trial) -> dict[str, object]:
        padding = self._description.padding_token
        prompts = torch.nn.utils.rnn.pad_sequence(trial.prompts, True, padding)
        reply = {} if trial.reply is None else {"reply": trial.reply[None]}
        return {"prompts": prompts, "steps": self._steps, **reply}

    def _compare(self, trial: Trial, tokens: Tensor, logits: Tensor) -> tuple[float, str | None]:
        """Eager reads each sequence alone and whole, so it needs neither padding nor a cache."""
        steps, expected = self._steps, []
        for prompt, chosen in zip(trial.prompts, tokens.long(), strict=True):
            parts, places = [prompt, chosen[:steps]], torch.arange(steps) + len(prompt) - 1
            if trial.reply is not None:
                parts += [trial.reply, chosen[steps:]]
                places = torch.cat([places, places + steps + len(trial.reply)])
            expected.append(language_model.logits(self._model, torch.cat(parts)[None])[0, places])
        error = relative_error(centred(logits), centred(torch.stack(expected)))
        # Within that error, the likeliest token of the file is eager's or ties with it.
        allowed = logits.clone()
        allowed[..., list(self._description.end_tokens)] = -torch.inf
        is_greedy = (logits.gather(2, tokens.long()[..., None])[..., 0] >= allowed.amax(2)).all()
        return error, None if is_greedy else "a token is not the likeliest one"

    def _tokenizer_fault(self, run: running.Loaded) -> str | None:
        tokenizer = self._description.tokenizer
        for text in texts.built_in() if tokenizer is not None else ():
            try:
                (tokens,) = run(
                    {"text": torch.tensor([*text.encode()], dtype=torch.uint8)}, SECONDS
                )
            except CallError as error:
                return f"{self._runner.name} cannot use the tokenizer: {error}"
            # The runtime leaves the first token of a sequence to the chat template.
            forms = (tokenizer(text, add_special_tokens=x)["input_ids"] for x in (False, True))
            if tokens.tolist() not in forms:
                return f"{self._runner.name} splits this text into other tokens: {text:.60}"
        return None
