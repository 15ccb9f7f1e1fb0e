temperature: 0.7
top_p: 0.9
top_n_sigma: 1.5
eta_cutoff: 10.78
repetition_penalty: 1.15
dry_multiplier: 0.8
dry_sequence_breakers: '"\n", "*"'
dynatemp_low: 0.1
dynatemp_high: 5
smoothing_factor: 0.3
smoothing_curve: 7
