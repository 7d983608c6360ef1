"""Shuffled windows with TensorFlow Datasets, as Octo makes them: ROOT OBSERVATION."""

import sys

import tensorflow as tf
import tensorflow_datasets as tfds
from harness import batches, serve


def windows(episode: dict) -> tuple:
    steps = episode["steps"]
    count = tf.shape(steps["action"])[0]
    rows, obs = tf.range(count)[:, None], steps["observation"][sys.argv[2]]
    obs = tf.map_fn(tf.io.decode_jpeg, obs, fn_output_signature=tf.uint8) if obs.dtype == tf.string else obs
    return tf.gather(obs, tf.maximum(rows + tf.range(-1, 1), 0)), tf.gather(
        steps["action"], tf.minimum(rows + tf.range(16), count - 1)
    )


if __name__ == "__main__":
    builder = tfds.builder_from_directory(sys.argv[1])
    episodes = builder.as_dataset(
        "train", decoders={"steps": tfds.decode.SkipDecoding()}, read_config=tfds.ReadConfig(try_autocache=False)
    )
    stream = episodes.repeat().map(windows, tf.data.AUTOTUNE).unbatch().shuffle(1000).batch(64).prefetch(2)
    serve(batches(stream, 0.5))
