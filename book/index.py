# %% [markdown]
# # Scene classification, under one protocol
#
# Is this a kitchen or an office, a coast or open country? Twenty years of papers answer that question, and
# [Zeng et al., 2021](https://arxiv.org/abs/2101.10531 "cite:zeng2021") survey them. Each paper used its own
# network, pre-training and splits, so the survey's tables cannot say how much of a gain belongs to the idea.
#
# This book rebuilds methods from shared parts and runs them on the same images and splits, with error bars.
# Every chapter is a notebook that you can rerun, and every measured number in it is computed.
#
# ## What the experiments found
#
# **The network matters far more than the method.** On one network, most methods land within a few points of a *linear
# probe*: a plain linear classifier on the network's top layer. Changing the network under that probe gains more than any
# of them. The tests are on *Scene15*, with 15 kinds of place in grey, and *NYUD2*, with ten kinds of room and their depth.

# %% tags=["hide-input"] caption="Every method under each dataset's full protocol. The dashed line is a linear probe on ResNet-18." alt="Dot plots of accuracy by family of methods, on Scene15 and NYUD2. Methods on ResNet-18 cluster about the probe's line, and those that read SigLIP or DINOv2 lie well to its right."
from collections import Counter

import scene_lib as sl
from scene_lib.book.figures.leaderboards import plot_accuracy_by_family
from scene_lib.checked import format_table, say
from scene_lib.evaluation.claims import judge
from scene_lib.evaluation.studies import DATASETS, read_recorded_modalities
from scene_lib.report.chapter import describe_comparison
from scene_lib.report.claims import recorded_claims
from scene_lib.report.leaderboard import entries

plot_accuracy_by_family(*map(entries, DATASETS))

# %% tags=["hide-input"]
scene15, nyud2 = (sl.recorded_results(dataset=dataset) for dataset in DATASETS)
probe, (rgb_result, _, rgbd_result) = (
    scene15["imagenet-cnn"],
    read_recorded_modalities("nyud2")["rgbd-concat"],
)
verdict_counts = Counter(
    judgement.verdict for judgement in judge(recorded_claims())
)
say(
    f"- **The ResNet-18 probe against the best handcrafted feature.** {describe_comparison(probe, scene15['ifv'])}.\n"
    f"- **A Fisher vector of the same network.** {describe_comparison(scene15['fv-cnn'], probe)}, "
    f"for {scene15['fv-cnn'].seconds / probe.seconds:.0f} times the cost.\n"
    f"- **Its lower layers, which come free.** {describe_comparison(scene15['ftotlm'], probe)}.\n"
    f"- **The probe on a better network.** {describe_comparison(scene15['dinov2-probe'], probe)}.\n"
    f"- **A depth camera.** {describe_comparison(rgbd_result, rgb_result)}.\n"
    f"- **The sources' [claims](comparison.ipynb).** Of {verdict_counts.total()} claims, "
    f"{verdict_counts['holds']} hold and {verdict_counts['does not hold']} do not. "
    "These data are too few, or of the wrong kind, to decide the rest.\n\n"
    f"Brackets hold paired 95% intervals. {nyud2[0].note}"
)

# %% [markdown]
# ## Which method should I use?

# %% tags=["hide-input"]
recommendations = {
    "To start with": "dinov2-probe",
    "For rooms, or with time to spare": "siglip-probe",
    "For the last point on Scene15": "scene-fusion",
    "With no labelled pictures": "siglip-zero-shot",
    "On a small CPU": "ftotlm",
    "With no pre-trained network": "ifv",
}
rows = [
    [
        use_case,
        f"`{name}`",
        *(str(comparison[name].headline) for comparison in (scene15, nyud2)),
    ]
    for use_case, name in recommendations.items()
]
format_table(["When", "Use", "Scene15", "NYUD2"], rows)

# %% [markdown]
# SigLIP and DINOv2 learned from web pictures, and may have seen these benchmarks. `scene-lib compare FOLDER` answers the
# question for [your own photos](own_photos.ipynb).
#
# MIT67, the survey's main benchmark, is [not measured here](reference/status.md). With that dataset, one command makes its
# table:
#
# ```sh
# scene-lib compare mit67 --methods all
# ```
#
# ## Where to go
#
# | To | Read |
# | --- | --- |
# | Rerun the book, on your machine, Colab or Binder | [Running the book](running.md) |
# | Learn why scenes are hard, and how the methods relate | [The problem and its challenges](problem.ipynb) |
# | See every method's result, and every claim's verdict | [Performance comparison](comparison.ipynb) |
# | Learn what the numbers mean, and when to trust a difference | [Datasets and protocols](protocols.ipynb) |
# | See how far a scene's texture and layout go | [GIST](gist.ipynb) |
# | See what counting patches adds | [From bags of words to Fisher vectors](bags_of_words.ipynb) |
# | See what coding patches adds | [Sparse coding](sparse_coding.ipynb) |
# | See which parts of a CNN matter | [CNN building blocks](building_blocks.ipynb) |
# | See what can be learned without labels | [Boltzmann machines](boltzmann.ipynb) and [Autoencoders](autoencoders.ipynb) |
# | See what a network adds, frozen or fine-tuned | [Pre-trained and fine-tuned networks](pretrained.ipynb) |
# | See whether layers designed for scenes help | [Global features and scene-specific networks](global_features.ipynb) |
# | See what lower layers add, and how augmentation can leak | [Multi-layer features](multi_layer.ipynb) |
# | See what a second scale or network adds | [Multi-view features](multi_view.ipynb) |
# | See what pooling patches without order adds | [Spatially invariant features](spatially_invariant.ipynb) |
# | See whether objects and chosen regions beat a grid | [Semantic features](semantic.ipynb) |
# | See whether a better model gives a better Fisher vector | [Encoding](encoding.ipynb) |
# | See the same network with and without a part | [Attention](attention.ipynb), [Context](context.ipynb) and [Regularisation](regularisation.ipynb) |
# | See what a depth camera adds | [Depth features](depth.ipynb), [Fusion](rgbd_fusion.ipynb) and [Object-scene relations](relations.ipynb) |
# | Tell indoors from outdoors | [Indoor or outdoor](indoor_outdoor.ipynb) |
# | Go beyond classification | [Retrieval, detection, segmentation and pose](applications.ipynb) |
# | Drop the usual assumptions | [Open problems](open_problems.ipynb) |
# | Try the methods on your own photos | [Your own photos](own_photos.ipynb) |
#
# The book assumes that you know machine learning, and nothing about scenes.
