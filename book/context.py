# %% [markdown]
# # Context
#
# Chairs around a table make a dining room; chairs in rows make a classroom. Pooling forgets such relations, and
# sequence models, graphs and random fields are built to keep them. They do solve problems in which only the arrangement
# differs. This chapter finds that on real scenes, seen through a frozen network, they do not beat a plain probe.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, photos, regions, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import read_recorded_ablations
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% tags=["hide-input"] caption="Three ways to relate an image's regions." alt="Three rows of boxes: a sequence, a graph and a random field, each from regions to a class."
diagrams.draw_flowchart(
    {"Proposals": "left to right", "BiLSTM": "each step knows\nthe others"}
    | {"Vote": "of all steps, weighted"},
    {"Peaks": "as nodes", "Two graphs": "by place and\nby likeness"}
    | {"Convolution": "then the mean node"},
    {
        "Detections": "with their labels",
        "Random field": "objects and scene\nas nodes",
    }
    | {"Inference": "of all labels at once"},
)

# %% [markdown]
# ## Regions as a sentence
#
# [Laranjeira et al., 2019](reference/bibliography.md "cite:laranjeira2019") order an image's
# [region proposals](semantic.ipynb) and read them in both directions, with a bidirectional LSTM (BiLSTM). Every step
# $t$ gives class probabilities $p_t$, and the steps vote with learned weights: $p = \sum_t a_t \, p_t$. Images have
# different numbers of regions, so a batch is padded, and the backward pass starts at each image's own last region.
# Padding never reaches a prediction.

# %% tags=["hide-input"]
chapter.format_recipe("m2m-bilstm")

# %% caption="The steps of one image. Photograph by danielbuechele, CC BY 2.0." alt="A pagoda with numbered boxes, beside a bar for each step's weight and its predicted class."
if chapter.has_weights("resnet18"):
    model = sl.create_method("m2m-bilstm", regions=10).fit(scenes)
    display(regions.plot_region_votes(photos.load_pagoda(), model))

# %% [markdown]
# ## Regions as a graph
#
# A picture has no natural order. [Chen et al., 2020](https://arxiv.org/abs/1909.03234 "cite:chen2020") link every pair
# of regions, once by their relative place and once by their likeness. With the nodes' features in the rows of $X$ and
# the edges' weights in $A$, a graph convolution
# ([Kipf and Welling, 2017](https://arxiv.org/abs/1609.02907 "cite:kipf2017")) gives each node a share of its
# neighbours:
#
# $$
# X' = \mathrm{ReLU}(X W_0 + A X W_1).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("lgn")

# %% caption="Each region's two strongest edges. A thicker line is a stronger edge. From the Middlebury stereo set of Scharstein et al." alt="A workshop twice, with dots on its discriminative regions joined by lines."
if chapter.has_weights("resnet18"):
    model = sl.create_method("lgn").fit(scenes)
    display(regions.plot_region_graphs(photos.load_workshop(), model))

# %% [markdown]
# ## Objects and scene in one field
#
# A bed makes a bedroom likelier, and a bedroom makes a doubtful object likelier to be a bed.
# [Bappy et al., 2016](reference/bibliography.md "cite:bappy2016") put both directions in one distribution over the
# scene $s$ and the objects $o_i$, a *random field*. Here $p(s)$ comes from a probe, $p(o_i)$ from a detector, and
# $\psi$ and $\phi$ from how often labels occur together:
#
# $$
# p(s, o) \propto p(s) \prod_i p(o_i) \, \psi(s, o_i) \prod_{i < j} \phi(o_i, o_j).
# $$
#
# They also choose which training images to have labelled: those about which the field is least sure. This is *active
# learning*, and `soal` uses only the labels that it asks for.

# %% tags=["hide-input"]
chapter.format_recipe("soal")

# %% [markdown]
# [Sun et al., 2019](reference/bibliography.md "cite:sun2019") use context twice: a Fisher vector of where each kind of
# object lies, and the [LSTMs over the map](global_features.ipynb) of `cfa`.

# %% tags=["hide-input"]
chapter.format_recipe("sosf-cfa-gaf")

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    display(sl.compare(["imagenet-cnn", "m2m-bilstm", "lgn"], scenes))

# %% [markdown]
# ## The recorded results
#
# ### With each part, and without it
#
# Without its sequence, the LSTM reads each region alone. Without a graph, the same layer runs with no edges. *Active
# choice* is against asking for labels at random, and *the other labels* gives `soal` those that it did not ask for.

# %% tags=["hide-input"] caption="What each part adds, with paired 95% intervals." alt="Dot plots with intervals for eight parts, on Scene15 and on NYUD2."
datasets = "scene15", "nyud2"
ablations = [read_recorded_ablations("context", dataset) for dataset in datasets]
results.plot_paired_gains(*ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(*ablations)

# %% [markdown]
# ### Against the controls
#
# `soal` and `sosf-cfa-gaf` use the [DETR detector](semantic.ipynb), so their control is
# [`joined-probe`](multi_view.ipynb) on ResNet-18's and DETR's global features. The seconds include finding the regions.

# %% tags=["hide-input"]
names = ["imagenet-cnn", "m2m-bilstm", "lgn", "soal", "sosf-cfa-gaf"]
scene15, nyud2 = (sl.recorded_results(names, dataset) for dataset in datasets)
say(f"- {chapter.summarise_gains(scene15)}.\n- {chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# ## What this shows
#
# The sequence adds nothing that can be measured, and on Scene15 `lgn` does better with no edges at all. A top-layer
# cell already sees most of the picture, so each region arrives knowing its surroundings.
#
# The random field does help `soal` on Scene15, but its objects come from a second network. That network's global
# feature, simply joined, helps more. All this is evidence about small heads on frozen maps. It does not test the same
# parts on larger datasets, or trained with their backbone.
#
# ## Exercises
#
# 1. Two classes hold the same two objects, and differ in which is on the left. Which of `lgn`'s graphs can separate
#    them?
#
#    <details><summary>Solution</summary>
#
#    Only the spatial one. The similarity graph is built from the features alone, so swapping two boxes leaves it as it
#    was. The library's tests plant exactly this problem.
#
#    </details>
#
# 2. `soal` raises its edges to a power below one. Why?
#
#    <details><summary>Solution</summary>
#
#    The field treats each object as new evidence. Six chairs are not six independent facts, and the scene's own node
#    has seen them already. Try `sl.create_method("soal", context=1)`.
#
#    </details>
