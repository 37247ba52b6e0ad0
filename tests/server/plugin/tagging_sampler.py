"""An SGLang plugin whose sampler attaches `customized_info` to each token that it picks.

It does so only for batches that ask for the logprob of `TRIGGER_TOKEN`, so that one server
shows outputs both with and without that field.
"""

TRIGGER_TOKEN = 5


def tags(token):
    """The values that go with `token`, by key."""
    return {
        "tag_id": token,
        "tag_fraction": token / 7,
        "tag_record": {"name": f"token {token}", "digits": [token // 10, token % 10], "no": None},
    }


def register():
    from sglang.srt.layers.sampler import Sampler, register_sampler_backend

    class TaggingSampler(Sampler):
        def forward(self, output, info, return_logprob, top_nums, asked_ids, *args, **kwargs):
            tokens = super().forward(
                output, info, return_logprob, top_nums, asked_ids, *args, **kwargs
            )
            if [TRIGGER_TOKEN] in (asked_ids or ()):
                rows = [tags(token) for token in tokens.tolist()]
                output.customized_info = {key: [row[key] for row in rows] for key in rows[0]}
            return tokens

    # `--device cpu` overwrites the sampling backend with this name.
    register_sampler_backend("pytorch", TaggingSampler)
