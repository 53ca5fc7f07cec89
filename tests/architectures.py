"""A tiny checkpoint of any architecture of `transformers`, made by shrinking its default config."""

import copy
import functools
import re

import pretrained
import torch
import transformers as tf
from transformers.models.auto import modeling_auto as auto

PAD, END, START = 1, 2, 0
# Each key of a config that matches one of these patterns gets its value. The first match counts.
SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": "vocabulary",
    r"pad_token_id|pad_index": PAD,
    r"eos_token_id|eos_index": END,
    r"bos_token_id|decoder_start_token_id": START,
    r"(\w+_)?(dropout|pdrop|layerdrop|jitter_noise)(_\w+)?": "zero",
    r"initializer_range|init_std": 0.15,
    r"(\w+_)?(hidden_size|d_model|n_embd|emb_dim|embed_dim|embedding_(size|dim))|dim": 32,
    r"hidden_size_per_layer_input|word_embed_proj_dim|(\w+_)?(bottleneck_size|hidden_dim)": 32,
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|d_ff|d_inner|dff|dim_ff|feed_forward_size)": 32,
    r"(\w+_)?(num_key_value_heads|num_kv_heads|kv_n_heads)": 2,
    r"(\w+_)?(attention_heads|n_heads?|num_heads)|linear_num_(key|value)_heads": 2,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r"(\w+_)?(head_dim|d_head|d_kv|head_size|kv_channels|dim_head|lora_rank)": 16,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    r"n_group|topk_group|(mamba_)?n_groups|mamba_ngroups|first_k_dense_replace": 1,
    r"(\w+_)?(d_state|state_size|chunk_size)": 8,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
}
LAYERS = r"(num|n)_(hidden_|encoder_|decoder_)?layers?|(encoder|decoder)_layers|depth"
DEPTH = 2
# What an architecture needs beside that, where its default config is incomplete or sizes are tied.
MAMBA = {"mamba_n_heads": 4}
HEAD_SIZE = {"head_dim": 16}
LATENT = {"head_dim": 8}
EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
INDEXER |= {"indexer_budget": 64, "indexer_compress_ratio": 4}
BERT = {"model_type": "bert", "vocab_size": 400, "pad_token_id": PAD} | pretrained.BERT
ROPE = {"rope_type": "default", "rope_theta": 1e4}
CHANGES = {
    **dict.fromkeys(["axk1", "deepseek_v3", "youtu"], LATENT),
    **dict.fromkeys(["hunyuan_v1_dense", "hunyuan_v1_moe", "ministral"], HEAD_SIZE),
    **dict.fromkeys(["deepseek_v2", "dots1"], EXPERTS),
    "bailing_hybrid": {"num_experts": 16},
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 100},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": ROPE | {"mrope_section": [3, 3, 2]}}
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 0},
    "encoder-decoder": {
        "encoder": BERT,
        "decoder": BERT | {"is_decoder": True, "add_cross_attention": True},
    },
    "esm": {"vocab_size": 400, "mask_token_id": 4},
    "falcon_h1": {"mamba_d_ssm": 32},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 1},
    "layoutlmv3": {"coordinate_size": 6, "shape_size": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "lilt": {"hidden_size": 48},
    "longcat_flash": LATENT,
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "nemotron": {"num_key_value_heads": 2},
    "perceiver": {"d_latents": 32, "num_latents": 8, "num_self_attends_per_block": 1},
    "prophetnet": {"pad_token_id": 0},
    "qwen4_exp": {"text_config": INDEXER},
    "qwen4_exp_text": INDEXER,
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 32},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "t5": {"decoder_start_token_id": START},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_blocks": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["hybrid", "hybrid"], "attention_hidden_size": 64},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "hybrid_layer_ids": [1]}
    | {"n_mamba_heads": 4, "mamba_headdim": 16, "attention_hidden_size": 64},
    "zaya": {"num_experts_per_tok": 1},
    "qwen2_5_vl": {"text_config": {"rope_parameters": ROPE | {"mrope_section": [2, 3, 3]}}},
    "dots3_note_text": {"per_layer_config": {}},
    "dots3_note": {
        "text_config": {"per_layer_config": {}},
        "vision_config": {"adapter_in_dim": 32, "adapter_out_dim": 32},
        "audio_config": {"adapter_input_size": 32, "adapter_out_dim": 32},
    },
}
HEADS = {
    "Seq2SeqLM": auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "CausalLM": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "MaskedLM": auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "SequenceClassification": auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "ImageTextToText": auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}


@functools.cache
def tokenizer_for(head):
    """A tokenizer that ends a text with its end token, or for a decoder only opens it."""
    from tokenizers import processors

    made = pretrained.in_bytes(tf.RobertaTokenizer, [*pretrained.FAIRSEQ, "<mask>"])
    backend = made.backend_tokenizer
    forms = {"Seq2SeqLM": "$A </s>", "CausalLM": "<s> $A", "ImageTextToText": "<s> $A"}
    backend.post_processor = processors.TemplateProcessing(
        single=forms.get(head, "<s> $A </s>"), special_tokens=[("<s>", START), ("</s>", END)]
    )
    return tf.TokenizersBackend(
        tokenizer_object=backend, model_max_length=128, **made.special_tokens_map
    )


def shrunk(config, vocabulary):
    """The values of a config and of those within it, at a tiny size."""
    depths = {value for key, value in config.items() if re.fullmatch(LAYERS, key)}
    small = {}
    for key, value in config.items():
        size = next((SIZES[pattern] for pattern in SIZES if re.fullmatch(pattern, key)), None)
        if size == "vocabulary":
            size = vocabulary
        elif size == "zero":  # A config checks that a value keeps its type.
            size = 0.0 if isinstance(value, float) else 0
        if key == "per_layer_config":  # Its keys are the numbers of layers.
            continue
        if isinstance(value, dict):
            value = shrunk(value, vocabulary) if all(isinstance(k, str) for k in value) else value
        elif isinstance(value, list) and len(value) in depths and not key.endswith("_token_id"):
            kinds = list(dict.fromkeys(map(str, value)))  # One layer of each kind stays.
            value = [value[0], next(v for v in value if str(v) == kinds[-1])]
            value = value if size is None else [size] * DEPTH
        elif re.fullmatch(LAYERS, key) and isinstance(value, int):
            value = DEPTH
        elif size is not None and not isinstance(value, bool | str):
            value = size if value is not None or key.endswith("_token_id") else None
        small[key] = value
    return small


def merged(config, changes):
    nested = {
        key: merged(config[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(config.get(key), dict)
    }
    return config | changes | nested


def config_of(model_type, head, **changes):
    config_class = tf.CONFIG_MAPPING[model_type]
    default = {} if model_type == "encoder-decoder" else config_class().to_dict()
    values = shrunk(default, len(tokenizer_for(head)))
    values = merged(values, CHANGES.get(model_type, {}) | changes)
    values.pop("model_type", None)
    if head == "CausalLM" and "is_decoder" in values:
        values |= {"is_decoder": True, "is_encoder_decoder": False}
    if head == "Seq2SeqLM":
        values.setdefault("decoder_start_token_id", START)
    return config_class(**values)


def make(model_type, head, path, **changes):
    """Save a checkpoint with random weights, and return the library's model and tokenizer."""
    config = config_of(model_type, head, **changes)
    factory = getattr(tf, f"AutoModelFor{head}")
    with torch.device("meta"):
        size = factory.from_config(copy.deepcopy(config)).num_parameters()
    assert size < 20e6, f"{size:,} parameters"
    torch.manual_seed(0)
    factory.from_config(config).save_pretrained(path)
    tokenizer_for(head).save_pretrained(path)
    return factory.from_pretrained(path).eval(), tokenizer_for(head)
