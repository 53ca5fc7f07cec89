"""How the settings and the weights of our layers are named in a Marian model of `transformers`."""

from ...settings import ModelSettings

TOKENIZER = "tokenizer_config.json"
GENERATION = "generation_config.json"
# For each of our settings, the keys of their config that must equal it.
SHAPE = {
    "d_model": ["d_model"],
    "heads": ["encoder_attention_heads", "decoder_attention_heads"],
    "d_ff": ["encoder_ffn_dim", "decoder_ffn_dim"],
    "encoder_layers": ["encoder_layers"],
    "decoder_layers": ["decoder_layers"],
    "dropout": ["dropout"],
    "max_length": ["max_position_embeddings"],
}
# Our layers need these keys of their config to be true.
NEEDED = ("scale_embedding", "share_encoder_decoder_embeddings", "tie_word_embeddings")


def layer_names(settings: ModelSettings) -> dict[str, str]:
    """Return Marian's name for each weight of our layers, but for the embedding."""
    self_attention = {"self_attention": "self_attn"}
    both_attentions = self_attention | {"cross_attention": "encoder_attn"}
    stacks = (
        ("encoder", settings.encoder_layers, self_attention),
        ("decoder", settings.decoder_layers, both_attentions),
    )
    modules = {}
    for stack, layers, attentions in stacks:
        if settings.norm == "pre":
            modules[f"{stack}.norm"] = f"model.{stack}.layer_norm"
        for index in range(layers):
            layer = f"{stack}.layers.{index}"
            for ours, theirs in _modules_of_layer(attentions).items():
                modules[f"{layer}.{ours}"] = f"model.{layer}.{theirs}"
    return {
        f"{ours}.{kind}": f"{theirs}.{kind}"
        for ours, theirs in modules.items()
        for kind in ("weight", "bias")
    }


def _modules_of_layer(attentions: dict[str, str]) -> dict[str, str]:
    """Return Marian's name for each norm and projection of one layer with these attentions."""
    modules = {
        "feed_forward.norm": "final_layer_norm",
        "feed_forward.sublayer.w_1": "fc1",
        "feed_forward.sublayer.w_2": "fc2",
    }
    for ours, theirs in attentions.items():
        modules[f"{ours}.norm"] = f"{theirs}_layer_norm"
        for matrix in ("q", "k", "v", "out"):
            modules[f"{ours}.sublayer.w_{matrix[0]}"] = f"{theirs}.{matrix}_proj"
    return modules
