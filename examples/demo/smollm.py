"""Runs SmolLM2 on the CPU with CTranslate2, which installs in seconds on any system and needs no torch."""

import json
import shutil
import tempfile
from pathlib import Path

import ctranslate2
import ml_dtypes  # noqa: F401  Teaches numpy the bfloat16 that the weights are stored in.
import numpy as np
from ctranslate2.specs import Activation, TransformerDecoderModelSpec
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer

from rolecast.testing import Reply, Usage

START, END = "<|im_start|>", "<|im_end|>"
FILES = ["config.json", "tokenizer.json", "model.safetensors"]


class SmolLM:
    """One model, downloaded from Hugging Face and converted into `folder` the first time."""

    def __init__(self, name, folder, workers, fixed_turns):
        """`fixed_turns` is how many messages open each prompt of a role alike."""
        self.fixed_turns = fixed_turns
        path = Path(folder, name)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            source = snapshot_download(f"HuggingFaceTB/{name}-Instruct", allow_patterns=FILES)
            # Moved into place when whole, so that Ctrl-C leaves no half of a model for the next run.
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                convert(Path(source), Path(scratch, name))
                Path(scratch, name).rename(path)
        self.tokenizer = Tokenizer.from_file(str(path / "tokenizer.json")).compile()
        self.generator = ctranslate2.Generator(str(path), inter_threads=workers, intra_threads=1)

    def answer(self, request):
        """The greedy answer to a chat, with its true token counts."""
        turns = [f"{START}{role}\n{text}{END}\n" for role, text in request.messages]
        shared = self.tokens("".join(turns[: self.fixed_turns]))
        own = self.tokens("".join(turns[self.fixed_turns :]) + f"{START}assistant\n")
        (result,) = self.generator.generate_batch(
            [own],
            static_prompt=shared,  # It is worked through only once.
            max_length=request.max_tokens or 256,
            include_prompt_in_result=False,
            return_end_token=True,
        )
        written = result.sequences_ids[0]
        return Reply(self.tokenizer.decode(written), usage=Usage(len(shared) + len(own), len(written)))

    def tokens(self, text):
        return [self.tokenizer.id_to_token(number) for number in self.tokenizer.encode(text).ids]


def convert(source, target):
    """CTranslate2's own converter loads the weights through torch. This fills in the same layout from numpy."""
    config = json.loads((source / "config.json").read_text(encoding="utf-8"))
    weights = safe_open(source / "model.safetensors", "numpy")

    def stacked(*names):
        return np.concatenate([weights.get_tensor(f"model.{name}.weight") for name in names]).astype(np.float32)

    def fill(part, *names):
        """At 8 bits, with a scale for each row. One matrix at a time keeps the memory low."""
        rows = stacked(*names)
        part.weight_scale = 127 / np.abs(rows).max(axis=1).clip(1e-9)
        part.weight = np.rint(rows * part.weight_scale[:, None]).astype(np.int8)

    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    fill(decoder.embeddings, "embed_tokens")
    fill(decoder.projection, "embed_tokens")
    decoder.layer_norm.gamma = stacked("norm")
    for number, layer in enumerate(decoder.layer):
        at, attention, ffn = f"layers.{number}", layer.self_attention, layer.ffn
        attention.layer_norm.gamma = stacked(f"{at}.input_layernorm")
        fill(attention.linear[0], *(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        fill(attention.linear[1], f"{at}.self_attn.o_proj")
        ffn.layer_norm.gamma = stacked(f"{at}.post_attention_layernorm")
        fill(ffn.linear_0, f"{at}.mlp.gate_proj")
        fill(ffn.linear_0_noact, f"{at}.mlp.up_proj")
        fill(ffn.linear_1, f"{at}.mlp.down_proj")

    vocabulary = Tokenizer.from_file(str(source / "tokenizer.json")).compile().get_vocab()
    spec.register_vocabulary(sorted(vocabulary, key=vocabulary.get))
    spec.config.bos_token, spec.config.eos_token, spec.config.unk_token = START, END, "<|endoftext|>"
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize()
    target.mkdir()
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
