# %% [markdown]
# # Spatially invariant features
#
# A bedroom stays a bedroom when the bed moves, or when the camera steps closer. A classifier that reads a map cell by
# cell has to learn that for every position. The methods here describe many patches, at several scales, and pool them
# without their order. What does that buy? This chapter shows that forgetting the order is what makes a feature robust,
# that a ResNet's own average does so already, and that the better methods gain about two points on Scene15, at several
# times the cost.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, photos, results
from scene_lib.checked import format_table, say
from scene_lib.data.scenes import as_scenes
from scene_lib.evaluation.studies import POOLINGS, TEST_TRANSFORMS
from scene_lib.report import chapter, leaderboard

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## The idea
#
# The survey's recipe has five steps: cut patches, describe each, learn a codebook, encode the patches against it, and
# classify. This chapter varies the patches and the pooling. [Encoding](encoding.ipynb) varies the model behind the
# codebook.

# %% tags=["hide-input"] caption="Four of the ways from patches to one vector." alt="Four rows of boxes, one for each method, from its patches through their encoding to how they are combined."
diagrams.draw_flowchart(
    {"mop-cnn": "patches of two sizes", "VLAD": "for each size"}
    | {"Join": "with the whole image"},
    {"mpp-cnn": "patches at three scales", "Fisher vector": "for each scale"}
    | {"Average": "of the unit vectors"},
    {"dsp": "cells at three scales", "Fisher vector": "for each of six regions"}
    | {"Average": "over the scales"},
    {"emfs": "patches' scene\nprobabilities", "Random field": "neighbours agree"}
    | {"Average": "of the logarithms"},
)

# %% [markdown]
# Running the network on every patch is slow, because overlapping patches repeat its work. A convolutional network
# can run once on the enlarged image instead, and a patch is then the mean of the cells under it. The recipes do that
# by default, and `crops=True` runs each patch by itself. The two are compared below.
#
# ### Pool each scale
#
# [Gong et al., 2014](https://arxiv.org/abs/1403.1840 "cite:gong2014") keep the whole image's feature for the layout,
# and add a [VLAD](bags_of_words.ipynb) vector for each of two finer scales.

# %% tags=["hide-input"]
chapter.format_recipe("mop-cnn")

# %% [markdown]
# A fine scale has many more patches than a coarse one, so it would dominate one shared Fisher vector.
# [Yoo et al., 2015](reference/bibliography.md "cite:yoo2015") give each scale $s$ the same say:
#
# $$
# g = \frac{1}{S} \sum_s \frac{g_s}{\lVert g_s \rVert}.
# $$

# %% tags=["hide-input"]
chapter.format_recipe("mpp-cnn")

# %% [markdown]
# [Gao et al., 2015](https://arxiv.org/abs/1504.05277 "cite:gao2015") put a little order back, with a pyramid of six
# regions. A region holds few cells, so their mixture has only two Gaussians. The matrix $X$ of an image's cells is
# first divided by its largest singular value, $X / \lVert X \rVert_2$, which evens out images and leaves a strong cell
# stronger than a weak one.

# %% tags=["hide-input"]
chapter.format_recipe("dsp")

# %% [markdown]
# ### Compare distributions, or learn the comparison
#
# [Wu et al., 2016](https://arxiv.org/abs/1504.04792 "cite:wu2016") ask how well an image's cells of one word could be
# told from all the training cells of that word. In each dimension they take both as Gaussians, and estimate their
# total-variation distance, with a sign:
#
# $$
# \delta = \operatorname{erf} \frac{\mu' - \mu}{\sqrt 2 \, (\sigma' + \sigma)}.
# $$

# %% tags=["hide-input"]
chapter.format_recipe("d3")

# %% [markdown]
# VLAD's choice of the nearest centre has no gradient.
# [Arandjelović et al., 2016](https://arxiv.org/abs/1511.07247 "cite:arandjelovic2016") soften it:
#
# $$
# v_k = \sum_i \frac{e^{w_k \cdot x_i + b_k}}{\sum_j e^{w_j \cdot x_i + b_j}} \, (x_i - c_k).
# $$
#
# With $w_k = 2 \alpha c_k$ and $b_k = -\alpha \lVert c_k \rVert^2$, this becomes VLAD as $\alpha$ grows. Training
# starts there, and moves $w$, $b$ and $c$ separately.

# %% tags=["hide-input"]
chapter.format_recipe("netvlad")

# %% [markdown]
# ### Let the words mean something
#
# In [Khan et al., 2016](reference/bibliography.md "cite:khan2016") a codeword is a classifier $f_k$, for a part of a
# scene or for an object. The image keeps each one's best score, $\max_i f_k(x_i)$.

# %% tags=["hide-input"]
chapter.format_recipe("duca")

# %% [markdown]
# [Jiang et al., 2019](https://doi.org/10.1145/3231738 "cite:jiang2019") take two networks' classes as ready-made
# codebooks, one of objects and one of scenes. A third codebook holds those concepts of either kind that matter to the
# task, so that an object and a scene compete to explain a patch.

# %% tags=["hide-input"]
chapter.format_recipe("llc-sse")

# %% [markdown]
# [Song et al., 2017](reference/bibliography.md "cite:song2017") describe a patch by its probabilities $p_i$ for the
# task's own classes. One patch says little, so a Markov random field links it with its neighbours in space, in scale,
# and under a second network. The field's probabilities $s_i$ minimise
#
# $$
# \sum_i \lVert \sqrt{s_i} - \sqrt{p_i} \rVert^2 + \sum_{i < j} w_{ij} \lVert \sqrt{s_i} - \sqrt{s_j} \rVert^2 .
# $$

# %% tags=["hide-input"]
chapter.format_recipe("emfs")

# %% [markdown]
# ## A live comparison
#
# The quick budget takes 20 images a class, too few for large codebooks, so these are small.
# The maps at three sizes are the slow part, and the methods share them.

# %%
if chapter.has_weights("resnet18"):
    methods = [
        sl.create_method("mop-cnn", words=16),
        sl.create_method("d3", components=8),
    ]
    display(sl.compare(["imagenet-cnn", "dsp", *methods], scenes))

# %% [markdown]
# ## The recorded results

# %% tags=["hide-input"] caption="Each method's lead over a linear probe on the same networks, with paired 95% intervals." alt="Dot plots with intervals for nine methods, on Scene15 and on NYUD2."
names = ["imagenet-cnn", "fv-cnn", "mop-cnn", "mpp-cnn", "dsp", "d3", "netvlad"]
names += ["duca", "llc-sse", "emfs"]
scene15, nyud2 = (
    sl.recorded_results(names, dataset) for dataset in ("scene15", "nyud2")
)
results.plot_gains_over_controls(scene15, nyud2)

# %% tags=["hide-input"]
say(f"- {chapter.summarise_gains(scene15)}.\n- {chapter.summarise_gains(nyud2)}.")

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# ### Are orderless features more robust?
#
# Train on the photographs as they are, and change only the test images.

# %% tags=["hide-input"] caption="The changes. What comes in from outside is a reflection. Photograph by danielbuechele, CC BY 2.0." alt="Six versions of a pagoda: unchanged, shifted, enlarged, turned, and cut into shuffled blocks of two sizes."
(pagoda,) = as_scenes([photos.load_pagoda().resize((320, 320))])
networks.plot_image_grid(
    {name: transform(pagoda).image() for name, transform in TEST_TRANSFORMS.items()}
)

# %% [markdown]
# All three features below come from one map of 7 × 7 cells. The *ordered* one keeps each cell in its place, as the
# fully connected layers of AlexNet and VGG do. The *mean* is how a ResNet makes its global feature. The cells are
# reduced by PCA first. The table gives the mean-class accuracy on the quick subset of Scene15, and the orderless
# features' leads over the ordered one.

# %% tags=["hide-input"]
rows = []
for transform in TEST_TRANSFORMS:
    study = sl.recorded_study("robustness", f"scene15 {transform}")
    ordered, *others = (study.where(encoding=pooling)[0] for pooling in POOLINGS)
    gains = (
        f"{result.headline}; {result.format_gain(ordered)}" for result in others
    )
    rows.append([transform.capitalize(), str(ordered.headline), *gains])
format_table(["Test images", "Ordered", "Mean", "Fisher vector"], rows)

# %% [markdown]
# ### Crops or one map?
#
# The same 25 patches of each image, under one Fisher vector, on the quick subset of Scene15:

# %% tags=["hide-input"]
study = sl.recorded_study("crops", "scene15")
runs = {
    "Pooled from one map": study.where(source="patches")[0],
    "Crops of 128 pixels": study.where(source="crops", patch_size=128)[0],
    "Crops enlarged to 224, as in the papers": study.where(patch_size=224)[0],
}
map_result, *crop_results = runs.values()
gains = ["", *(result.format_gain(map_result) for result in crop_results)]
rows = [
    [name, str(run.headline), gain, str(run.cost)]
    for (name, run), gain in zip(runs.items(), gains, strict=True)
]
format_table(["Patches", "Mean-class", "Points over one map", "Cold seconds"], rows)

# %% [markdown]
# A cell of the map sees past its patch, so the shortcut is not an approximation of the crops: it has more context, and
# is less local.
#
# ### Does the global feature always help?
#
# The survey's Table III joins methods with the whole image's feature, and every one gains. Here are this chapter's and
# [Encoding's](encoding.ipynb) on NYUD2, where there is most room. `mop-cnn` holds that feature already.
# The published pairs are for alone and joined.

# %% tags=["hide-input"]
leaderboard.format_global_feature_table()

# %% [markdown]
# ## What this shows
#
# The survey is right that orderless features are more robust than ordered ones, most of all when the layout is broken.
# But its global features came from fully connected layers. A ResNet's mean is orderless too, and the Fisher vector is
# no more robust than that.
#
# Most methods here beat the probe on Scene15, and on ResNet-18 alone none beats the plain `fv-cnn`. They also read
# enlarged images, which the probe does not, and a second resolution gains nearly as much
# [with no encoding](multi_view.ipynb). `duca` and `llc-sse`
# keep only each concept's best score, and fall behind their controls; both use other networks than their papers'. NYUD2's
# intervals are too wide to rank the methods. Joining the global feature there clearly helps only `ctv`: unlike
# AlexNet's, it is only the mean of cells that most of them have encoded already.
#
# ## Exercises
#
# 1. Show that NetVLAD's assignment, at its start, is $\mathrm{softmax}_k(-\alpha \lVert x - c_k \rVert^2)$.
#
#    <details><summary>Solution</summary>
#
#    Expanding the square gives $2 \alpha c_k \cdot x - \alpha \lVert c_k \rVert^2 - \alpha \lVert x \rVert^2$. The
#    last term is the same for every $k$, so the softmax drops it.
#
#    </details>
#
# 2. The mean ignores the cells' order. Why does shuffling the image's blocks lower its accuracy all the same?
#
#    <details><summary>Solution</summary>
#
#    Shuffling pixels is not shuffling cells. A cell of the last map sees most of the picture, and now meets cut objects
#    and false edges.
#
#    </details>
#
# 3. Does the random field help `emfs`?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("emfs", context=(0, 0, 0))`, which has no links, and compare with `versus`. Pooling
#    averages over the patches anyway, so expect less than the field gains for a single patch.
#
#    </details>
