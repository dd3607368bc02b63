format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: book/running
  - caption: Background
    chapters:
      - file: book/problem
      - file: book/protocols
  - caption: Handcrafted features
    chapters:
      - file: book/gist
      - file: book/bags_of_words
      - file: book/sparse_coding
  - caption: Deep learning foundations
    chapters:
      - file: book/building_blocks
      - file: book/boltzmann
      - file: book/autoencoders
  - caption: Scene representations
    chapters:
      - file: book/pretrained
      - file: book/global_features
      - file: book/multi_layer
      - file: book/multi_view
      - file: book/spatially_invariant
      - file: book/semantic
  - caption: Strategies
    chapters:
      - file: book/encoding
      - file: book/attention
      - file: book/context
      - file: book/regularisation
  - caption: RGB-D
    chapters:
      - file: book/depth
      - file: book/rgbd_fusion
      - file: book/relations
      - file: book/indoor_outdoor
  - caption: Results and beyond
    chapters:
      - file: book/comparison
      - file: book/applications
      - file: book/open_problems
      - file: book/own_photos
  - caption: Reference
    chapters:
      - file: book/reference/methods
      - file: book/reference/status
      - file: book/reference/api
      - file: book/reference/command-line
      - file: book/reference/own-data
      - file: book/reference/images
      - file: book/reference/duplicates
      - file: book/reference/data
      - file: book/reference/weights
      - file: book/reference/clusters
      - file: book/reference/records
      - file: book/reference/architecture
      - file: book/reference/speed
      - file: book/reference/bibliography
