"""The search for near-duplicate images: signatures, approximate neighbours and verification by alignment.

Near-duplicates are copies of one image that differ by resizing, compression, cropping, mirroring or similar edits.
`signature` reduces each image to a thumbnail and descriptors, `neighbours` pairs similar descriptors, `alignment`
verifies each candidate pair of images, and `search` combines the three.
"""
