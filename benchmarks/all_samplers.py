"""Knobs that switch on every sampler at once."""

ALL_SAMPLERS = {
    **{"min_p": 0.02, "top_a": 0.05, "typical_p": 0.98, "tfs": 0.98, "epsilon_cutoff": 3e-4, "eta_cutoff": 3e-4},
    **{"top_n_sigma": 3, "adaptive_filter_scale": 0.01, "max_probability_to_filter": 0.9, "xtc_probability": 0.5},
    **{"repetition_penalty": 1.2, "repetition_subtractive": True, "repetition_range": 512, "repetition_slope": 1},
    **{"presence_penalty": 0.1, "frequency_penalty": 0.1, "punish_rate": 0.9, "no_repeat_ngram_size": 4},
    **{"dry_multiplier": 0.8, "dynatemp_range": 0.3, "smoothing_factor": 0.3, "logit_bias": {" the": -1}},
    **{"banned_phrases": ["suddenly"], "ban_brackets": True, "ban_eos": True},
}
