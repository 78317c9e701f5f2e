"""The SFT loop: batches of demonstrations, on the same learner as RL."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial
from hashlib import sha256
from itertools import count, islice
from math import ceil
from random import Random
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import TemplateError

from algos import distributed
from algos.learner.batch import Batch, Metrics, Sample
from algos.learner.update import Learner
from algos.losses import CrossEntropy
from algos.models.chat.replies import split_thinking
from algos.models.language_model import LanguageModel
from algos.rollouts.demo_files import Demo
from algos.sampling.teacher_forcing import unconstrained_completion
from algos.trainers.base import TrainingSetup
from rlenvs import UsageError
from rlenvs.core.tool_calls import tools_of
from rlenvs.seeding import derive_seed

if TYPE_CHECKING:
    from algos.trainers import Supervised

_IGNORED = -100  # as a label


class SupervisedTrainer:
    """The data, the learning rate and the dropout masks all follow from a step's number."""

    def __init__(self, algorithm: "Supervised", setup: TrainingSetup, model: LanguageModel) -> None:
        self._algorithm, self._model, self._seed = algorithm, model, setup.task_sampler.seed
        self.data = SupervisedData(algorithm, setup, model)
        self.steps, self.notes = self.data.steps, self.data.notes

    def train(self, steps_done: int) -> Generator[Metrics, None, None]:
        for step in range(steps_done + 1, self.steps + 1):
            began, batch = (
                perf_counter(),
                self._learner.unfinished_batch(step) or self._new_batch(step),
            )
            metrics = self._learner.update(batch)
            timing = {"seconds/update": perf_counter() - began}
            yield metrics | {"learning_rate": batch.learning_rate} | timing

    def _new_batch(self, step: int) -> Batch:
        # Over the whole vocabulary even if decoding is constrained, so the format is learned too.
        sequences = [[Sample(unconstrained_completion(*each))] for each in self.data.batch(step)]
        learning_rate = self._algorithm.learning_rate_at(step, self.steps)
        seed = derive_seed("dropout", self._seed, step)
        return Batch(sequences, learning_rate, step, seed, dropout=True)

    def start(self, steps_before: int, state: dict[str, Any] | None) -> None:
        self._learner = Learner(self._model, CrossEntropy())
        if state:
            self.data.require_digest(state["data"])
            self._learner.load_state_dict(state["learner"])

    def state_dict(self, steps_done: int) -> dict[str, Any] | None:
        learner = self._learner.state_dict(steps_done)
        return learner and {"learner": learner, "data": self.data.digest}


class Example(NamedTuple):
    prompt: tuple[int, ...]
    reply: list[int]

    def as_row(self) -> dict[str, list[int]]:
        """As transformers' trainers take it."""
        labels = [_IGNORED] * len(self.prompt) + self.reply
        return {"input_ids": [*self.prompt, *self.reply], "labels": labels}


class SupervisedData:
    """A stage's demonstrations as tokens, shuffled anew in each epoch. Both engines use it."""

    def __init__(self, algorithm: "Supervised", setup: TrainingSetup, model: LanguageModel) -> None:
        self._size = size = algorithm.batch_size
        turns = (algorithm.steps or setup.steps) * size
        demos = distributed.on_main(lambda: setup.demos.take(turns))
        constrained = setup.decoding.constrained
        self.examples = [tokenise(model, each, constrained) for each in demos]
        by_epochs = ceil((algorithm.epochs or 0) * len(demos) / size)
        self.steps = algorithm.steps or by_epochs or setup.steps
        shuffled = _shuffles(len(demos), setup.task_sampler.seed)
        self._order = list(islice(shuffled, self.steps * size))
        self.digest = _digest(self.examples)
        self._demos, self._as_released = demos, partial(_as_in_0_1_0, model, constrained)
        used, given = len(self._order), len(demos)
        self.notes = [f"has steps for {used} of its {given} demonstrations"] * (used < given)
        reasoned = sum(bool(each.reasoning or split_thinking(each.reply)[0]) for each in demos)
        if reasoned and (constrained or not model.chat.format.may_think):
            self.notes.append(
                f"leaves out the reasoning in {reasoned} demonstrations. "
                "To teach it, set model.thinking=true and decoding=free"
            )

    def batch(self, step: int) -> list[Example]:
        return [
            self.examples[at] for at in self._order[(step - 1) * self._size : step * self._size]
        ]

    def require_digest(self, stored: str) -> None:
        if stored != self.digest and stored != _digest(map(self._as_released, self._demos)):
            raise UsageError(
                "The demonstrations have changed since this run began. "
                "Restore them to resume, or choose another hydra.run.dir."
            )


def tokenise(model: LanguageModel, demo: Demo, constrained: bool) -> Example:
    """The prompt exactly as a rollout would show it. Nothing is truncated."""
    constrained = constrained and not demo.plain_text
    try:
        prompt = model.chat.encode(demo.prompt, constrained=constrained)
        tools = bool(tools_of(demo.prompt))
        reply = model.chat.encode_reply(
            demo.reply, constrained=constrained, reasoning=demo.reasoning, tools=tools
        )
    except UsageError as error:
        raise UsageError(f"{demo.source}: {error}") from error
    if (context := model.context_tokens) and len(prompt) + len(reply) > context:
        raise UsageError(
            f"{demo.source}: its {len(prompt) + len(reply)} tokens outgrow the model's context "
            f"of {context}. Shorten it, or use a model with a longer context."
        )
    return Example(prompt, reply)


def _digest(examples: Iterable[Example]) -> str:
    digest = sha256()
    for example in examples:
        digest.update(repr(example.as_row()).encode())
    return digest.hexdigest()


def _as_in_0_1_0(model: LanguageModel, constrained: bool, demo: Demo) -> Example:
    """Only to recognise the demonstrations of a run that release 0.1.0 began."""
    chat, text = model.chat, demo.reply
    messages = [{"role": each["role"], "content": each["content"]} for each in demo.prompt]
    try:
        prompt = chat.tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=True,
            enable_thinking=chat.thinking,
            sanitize_control_tokens=True,
            return_dict=False,
        )
    except (TemplateError, TypeError):  # so that release cannot have begun this run
        prompt = []
    if chat.format.prompt_end.rstrip().endswith("<think>") and not constrained:
        text = text.removeprefix("<think>") if "</think>" in text else f"</think>\n\n{text}"
    reply = chat.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    return Example(tuple(prompt), [*reply, chat.end_of_turn])


def _shuffles(rows: int, seed: int) -> Iterator[int]:
    for epoch in count():
        yield from Random(derive_seed("epoch", seed, epoch)).sample(range(rows), rows)
