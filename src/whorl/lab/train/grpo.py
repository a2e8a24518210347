"""TRL's GRPO, with LoRA, on episodes that are many model calls each."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from torch.nn.utils.rnn import pad_sequence

from whorl.core.errors import WhorlError
from whorl.lab.tasks.task import Task
from whorl.lab.train.folder import Step, TrainingFolder
from whorl.lab.train.groups import Episode
from whorl.lab.train.options import Options
from whorl.lab.train.policy import Policy, hidden_states, next_token_logprobs
from whorl.lab.train.tree import Call, Pack, packs

Play = Callable[[Sequence[Task], int, Policy], list[Episode]]

_ADAPTED = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_COPIED = ("tokenizer*", "special_tokens_map.json", "chat_template.*", "generation_config.json")

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def device() -> str:
    return str(torch.cuda.get_device_name(0)) if torch.cuda.is_available() else "the CPU"


def train(
    weights: Path,
    order: list[Task],
    options: Options,
    folder: TrainingFolder,
    play: Play,
    on_step: Callable[[Step], None],
) -> None:
    """Train from the folder's latest checkpoint, and save one after each step."""
    transformers.set_seed(options.seed)

    class Committer(transformers.TrainerCallback):
        def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            step = trainer.report()
            rows = [episode.row for episode in trainer.episodes]
            folder.commit(step, rows, folder.checkpoints / f"checkpoint-{step.step}")
            on_step(step)

    try:
        trainer = Trainer(weights, order, options, folder.checkpoints, play)  # which moves it to the GPU
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(Committer())
        trainer.train(resume_from_checkpoint=str(folder.checkpoint) if folder.done else None)
    except torch.OutOfMemoryError:
        raise WhorlError(f"Training ran out of memory on {device()}. Try a smaller model.") from None


def merge(weights: Path, adapter: Path, target: Path) -> None:
    """Write the weights with the adapter merged in, and copy the tokenizer's files as they are."""
    model = peft.PeftModel.from_pretrained(_load(weights, torch.float32), str(adapter), torch_device="cpu")
    # In float16, since bfloat16 would round small changes away.
    model.merge_and_unload().to(torch.float16).save_pretrained(target)
    for pattern in _COPIED:
        for path in filter(Path.is_file, weights.glob(pattern)):
            shutil.copyfile(path, target / path.name)


class Trainer(trl.GRPOTrainer):
    """TRL's trainer, for episodes that are not one sequence each: see `tree`.

    TRL is given each episode's sampled tokens and reward, and finds the advantages. Its loss is then
    taken pack by pack, with a row for each call.
    """

    def __init__(self, weights: Path, order: list[Task], options: Options, folder: Path, play: Play) -> None:
        self._tasks = {task.id: task for task in order}
        self._play = play
        self.episodes: list[Episode] = []
        has_gpu = torch.cuda.is_available()
        if not has_gpu:  # or every token copies the whole cache for each head that shares it
            os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
        has_bfloat = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        model = _load(weights, torch.bfloat16 if has_bfloat else torch.float32)
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(weights, local_files_only=True)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(0)
        layers = list(range(model.config.num_hidden_layers))[-(options.layers or 0) :]
        adapters = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=options.rank,
            lora_alpha=2 * options.rank,
            target_modules=_ADAPTED,
            layers_to_transform=layers,
        )
        arguments = trl.GRPOConfig(
            output_dir=str(folder),
            max_steps=options.steps,
            per_device_train_batch_size=options.group * options.tasks_per_step,
            num_generations=options.group,
            shuffle_dataset=False,
            temperature=options.temperature,
            loss_type="dapo",  # a sum over the step's tokens, which packs can add up to
            learning_rate=options.learning_rate,
            lr_scheduler_type="constant",
            seed=options.seed,
            disable_dropout=True,
            use_cpu=not has_gpu,
            bf16=False,  # no autocasting, which sampling would lack
            activation_checkpointing=has_gpu,
            dataloader_pin_memory=False,
            save_steps=1,
            logging_steps=1,
            disable_tqdm=True,
            report_to="none",
            push_to_hub=False,
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # or each further one would multiply the batch
        super().__init__(
            model,
            reward_funcs=_graded,
            args=arguments,
            train_dataset=datasets.Dataset.from_dict({"prompt": [task.id for task in order]}),
            processing_class=tokenizer,
            peft_config=adapters,
            rollout_func=self._roll,
        )

    def report(self) -> Step:
        """Return the figures of the step that has just ended."""
        earned = [episode.reward for episode in self.episodes if episode.reward is not None]
        return Step(
            step=self.state.global_step,
            reward=statistics.fmean(earned),
            rollouts=len(self.episodes),
            left_out=len(self.episodes) - len(earned),
            tokens=self._trained,
            drift=self._drift,
            seconds=round(time.monotonic() - self._began, 1),
        )

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        self._began = time.monotonic()
        self._trained = 0
        self._drift = 0.0
        model.train()
        batch = self._generate_and_score_completions(inputs)
        advantages: dict[Call, float] = {}
        for episode, advantage in zip(self.episodes, batch["advantages"].tolist(), strict=True):
            if episode.teaches and advantage:
                advantages |= dict.fromkeys(episode.calls, advantage)
        total = torch.zeros((), device=model.device)
        for self._pack in packs(list(advantages)):
            rows = _rows(self._pack.calls, advantages, model.device)
            loss = self.compute_loss(model, rows | {"num_items_in_batch": batch["num_items_in_batch"]})
            self.accelerator.backward(loss)
            total += loss.detach()
        return total

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Nothing goes to a hub."""

    def _roll(self, names: list[str], _: Any) -> dict[str, Any]:
        self.model.eval()
        policy = Policy(self.model, self.processing_class, self.temperature)
        self.episodes = self._play([self._tasks[name] for name in names], self.state.global_step + 1, policy)
        self.model.train()
        filler = self.processing_class.pad_token_id
        calls = [episode.calls for episode in self.episodes]
        sampled = [[token for call in own for token in call.sampled] for own in calls]
        return {
            "prompt_ids": [own[0].prompt if own else [filler] for own in calls],
            "completion_ids": [tokens or [filler] for tokens in sampled],
            "logprobs": None,
            "env_mask": [[1 for _ in tokens] or [0] for tokens in sampled],
            "reward": [episode.reward for episode in self.episodes],
        }

    def _get_per_token_logps_and_entropies(self, model: Any, *_: Any, **__: Any) -> tuple[Any, Any, None]:
        pack: Pack = self._pack
        states = hidden_states(model, pack.tree, pack.paths, 0, len(pack.tree))
        distributions = next_token_logprobs(model, states[pack.scored], self.temperature)
        sampled = [[token] for call in pack.calls for token in call.sampled]
        logprobs = distributions.gather(1, torch.tensor(sampled, device=model.device))[:, 0]
        with torch.no_grad():
            entropies = -(distributions.exp() * distributions).sum(1)
            at_sampling = logprobs.new_tensor([logprob for call in pack.calls for logprob in call.logprobs])
            self._drift = max(self._drift, (logprobs - at_sampling).abs().max().item())
        self._trained += len(sampled)
        lengths = [len(call.sampled) for call in pack.calls]
        return _padded(logprobs.split(lengths)), _padded(entropies.split(lengths)), None


def _graded(reward: list[float | None], **_: Any) -> list[float | None]:
    return reward


def _rows(calls: list[Call], advantages: dict[Call, float], device: Any) -> dict[str, Any]:
    """Return what TRL's loss reads. It needs no prompt, since the pack gives the log-probabilities."""
    sampled = [torch.tensor(call.sampled) for call in calls]
    rows = {
        "prompt_ids": torch.zeros((len(calls), 0), dtype=torch.long),
        "prompt_mask": torch.zeros((len(calls), 0), dtype=torch.long),
        "completion_ids": _padded(sampled),
        "completion_mask": _padded([torch.ones_like(tokens) for tokens in sampled]),
        "old_per_token_logps": _padded([torch.tensor(call.logprobs) for call in calls]),
        "advantages": torch.tensor([advantages[call] for call in calls]),
    }
    return {name: tensor.to(device) for name, tensor in rows.items()}


def _padded(rows: Sequence[Any]) -> Any:
    return pad_sequence(list(rows), batch_first=True)


def _load(weights: Path, dtype: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        weights, dtype=dtype, attn_implementation="sdpa", use_safetensors=True, local_files_only=True
    )
