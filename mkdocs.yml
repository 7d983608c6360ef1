site_name: uniframe
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # So that the pages ask no other host for anything.
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            inherited_members: [low, high]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters:
            - "!^_"
            - "!^test_"
            # Members that other parts of uniframe use, and that programs should not rely on.
            - "!^(read_node)$"
            - "!^(copy_to_memory|count_stored_bytes|encoded_pictures|equivalent_spec|from_parts|grow_to|origin_of)$"
            - "!^(parts_by_path|prepare_append|read_uncached|scaled_to|set_channels_swapped|stored_column)$"
            - "!^(video_frames)$"
            - "!^(depth_factor|depth_unit_given)$"
            - "!^(ages_on_device|draw_slices|read_sequences|read_summed|uniform_slices)$"
            - "!^(blank_rows|check_rows|children|compact_bounds|declared_fields|declaring|flat_size|flat_space_in)$"
            - "!^(flat_space_with|flatten_leaf|from_json_fields|is_within_bounds|random_row|stacked|summary|union)$"
            - "!^(with_leaves|with_only)$"
            - "!^(adopt_array|capture_settings|device_name|hand_over|is_on_host|put_rows|receive_sent|send_ahead)$"
            - "!^(adopt_to_put|share_of_batch|start_fetch|take_rows|unsharded|worker_environment)$"
            - "!^(apply_on|check_inverse_without_space|draw_numbers|has_followers_in|invert_on|is_drawing)$"
            - "!^(leaf_routes|leaves_read|leaves_treated_alone|note_mapped_space|note_use_in_view|output_space_on)$"
            - "!^(restricted_on|restricted_to|sets_followers_apart|sources_of_leaves|steps_to_apply|stream_after)$"
            - "!^(without_followers)$"
            - "!^(condition|flat_dtype|frame_stack|has_own_samplers|mixed_samplers|parts|row_bytes)$"

nav:
  - Home: index.md
  - install.md
  - concepts.md
  - Tutorials:
      - Train from a dataset: tutorials/train.md
      - Record, check, clean and share: tutorials/record.md
      - Add a replay buffer: tutorials/replay.md
  - How-to guides:
      - how-to/open.md
      - how-to/remote.md
      - how-to/logs.md
      - how-to/transform.md
      - how-to/load.md
      - how-to/policies.md
      - how-to/lerobot.md
      - how-to/record.md
      - how-to/clean.md
      - how-to/convert.md
      - how-to/replay.md
      - how-to/algorithms.md
      - how-to/scale.md
      - how-to/migrate.md
      - how-to/extend.md
  - Reference:
      - reference/formats.md
      - reference/lerobot.md
      - reference/media.md
      - reference/logs.md
      - reference/remote.md
      - reference/storages.md
      - reference/on-disk-format.md
      - reference/replay.md
      - reference/checks.md
      - reference/settings.md
  - API:
      - api/index.md
      - api/reading.md
      - api/writing.md
      - api/replay.md
      - api/storages.md
      - api/errors.md
      - api/spaces.md
      - api/transforms.md
      - api/integrations.md
      - api/testing.md
  - Speed:
      - performance.md
      - benchmarks.md
  - architecture.md
