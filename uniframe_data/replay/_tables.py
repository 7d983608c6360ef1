"""The entries of a StepIndex's tables, which Python and the kernels both use."""

# `head`: the live ids are FIRST to STOP. Frames up to HIGH have been used, and FREE of them are unused again.
# WRITING is one more than the stream that a commit is changing, -1 while frames are being copied, or else 0.
# SAMPLED counts rows for the rate limiter.
FIRST, STOP, HIGH, FREE, WRITING, SAMPLED = range(6)
# `streams`: a stream's live steps have the places OLDEST to END. Its next step has NEXT_AGE, or 0 to begin an episode.
OLDEST, END, NEXT_AGE = range(3)
# `steps`: each slot's stream, its place in it, and how many steps of its episode came before.
STREAM, PLACE, AGE = range(3)
