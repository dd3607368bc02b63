# %% [markdown]
# # Regularisation
#
# With a hundred images a class, a network can fit its training set in many ways, and most of them are wrong. Many of
# the surveyed papers add a term to the loss that prefers some of those ways. This chapter adds eight such terms, one at
# a time, to one network. Several visibly change the solution, and none clearly changes the accuracy.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, networks, results
from scene_lib.evaluation.studies import read_recorded_ablations
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## The idea
#
# The loss becomes $L = L_\text{class} + \lambda R$. The terms $R$ differ in where they press.

# %% tags=["hide-input"] caption="Where each term acts." alt="Three boxes in a row: a lower layer, the feature and the classifier, each with the terms that act on it."
diagrams.draw_flowchart(
    {"Lower layer": "auxiliary supervision"}
    | {"Feature": "triplet, label consistency,\nclustering, soft labels"}
    | {"Classifier": "L1, L2, L2,1"}
)

# %% [markdown]
# Below, $W$ is the classifier's weights, $f$ the feature that it sees at unit length, and $d$ the squared distance. An
# image has the class $y$. A triplet is an image $a$, an image $p$ of the same class, and an image $n$ of another.
# The
# soft labels $q$ are a teacher's probabilities, here those of the backbone's own ImageNet classifier, and $\hat q$ is a
# second output that predicts them.
#
# | Name | $R$ | Prefers |
# | --- | --- | --- |
# | `l1` | $\sum_{c,k} \lvert W_{ck} \rvert$ | Few weights |
# | `l2` | $\sum_{c,k} W_{ck}^2$ | Small weights |
# | `l21` | $\sum_k \lVert W_{\cdot k} \rVert$ | Few features, shared by the classes |
# | `triplet` | $\max(0, m + d(f_a, f_p) - d(f_a, f_n))$ | An image nearer its own class than any other, by a margin $m$ |
# | `auxiliary` | A second classifier's hinge loss | A lower layer that separates the classes by itself |
# | `label-consistency` | $d(f, t_y)$ | Units that each serve one class, which $t_y$ marks |
# | `clustering` | $\min_j d(f, c_{yj})$ | A few tight clusters in each class, around learned centres |
# | `soft-labels` | $\mathrm{KL}(q \,\Vert\, \hat q)$ | A feature that still predicts a teacher's classes |
#
# Auxiliary supervision is the idea of [Guo et al., 2017](https://arxiv.org/abs/1601.07576 "cite:guo2017lsdhm"), label
# consistency that of [Liu et al., 2014](reference/bibliography.md "cite:liu2014urdl"), and soft labels that of
# [Wang et al., 2017](https://arxiv.org/abs/1610.01119 "cite:wang2017").
#
# Any method that trains a network takes any of them: `regularisers="triplet"`, or with weights,
# `regularisers={"l1": 0.01, "triplet": 1}`. The experiments use the small network of the
# [chapter on attention](attention.ipynb), with no attention:

# %% tags=["hide-input"]
chapter.format_recipe("small-network")

# %% [markdown]
# ## What the terms do
#
# The norms leave their marks on the classifier. These penalties are stronger than the defaults, to show them.


# %% caption="The size of the classifier's weights for the first 96 features. Each panel has its own scale." alt="Four strips of weights. L1 leaves scattered ones, and L2,1 leaves whole columns."
terms = {"None": {}, "L2": {"l2": 0.1}, "L1": {"l1": 0.01}, "L2,1": {"l21": 0.03}}
terms |= {"Triplet": {"triplet": 3}, "Label consistency": {"label-consistency": 3}}
if chapter.has_weights("resnet18"):
    models = {
        name: sl.create_method("small-network", regularisers=regularisers).fit(
            scenes
        )
        for name, regularisers in terms.items()
    }
    norm_models = {name: models[name] for name in ("None", "L2", "L1", "L2,1")}
    display(networks.plot_classifier_weights(norm_models))

# %% [markdown]
# The terms on the feature act on which training images look alike. The triplet loss has little to do, since the classes
# are apart already. Label consistency also removes the likeness between related classes.

# %% caption="The cosine between the centred features of every two training images, sorted by class." alt="Three square matrices with blocks on the diagonal, and under label consistency almost nothing beside them."
if chapter.has_weights("resnet18"):
    feature_models = {
        name: models[name] for name in ("None", "Triplet", "Label consistency")
    }
    display(networks.plot_feature_similarity(feature_models, scenes))

# %% [markdown]
# ## A live comparison

# %%
if chapter.has_weights("resnet18"):
    terms = [(), "l1", "triplet", "soft-labels"]
    models = [
        sl.create_method("small-network", regularisers=regularisers)
        for regularisers in terms
    ]
    display(sl.compare(["imagenet-cnn", *models], scenes))

# %% [markdown]
# ## The recorded results
#
# Both networks of a pair have the same seeds, splits and training. Both also have what every network here has: dropout,
# weight decay, label smoothing and early stopping. The weight of the triplet term was not tuned.

# %% tags=["hide-input"] caption="What each term adds to the small network, with paired 95% intervals." alt="Dot plots with intervals for eight regularisers, on Scene15 and on NYUD2."
datasets = "scene15", "nyud2"
ablations = [
    read_recorded_ablations("regularisers", dataset) for dataset in datasets
]
results.plot_paired_gains(*ablations, measure="Points gained by the term")

# %% tags=["hide-input"]
chapter.summarise_ablations(*ablations)

# %% tags=["hide-input"]
sl.recorded_study("regularisers", "scene15")

# %% tags=["hide-input"]
sl.recorded_study("regularisers", "nyud2")

# %% [markdown]
# ## What this shows
#
# No term has a clear effect on either dataset. On Scene15 the intervals rule out a gain of more than about a point. On
# NYUD2 every estimate is positive, but all are measured against one run without a term, so they share its luck.
#
# This network is small, its backbone is frozen, and it has four regularisers already. The terms were proposed for
# networks with far more freedom to overfit.
#
# ## Exercises
#
# 1. Why does L1 drive weights to zero, where L2 only shrinks them?
#
#    <details><summary>Solution</summary>
#
#    L2's pull, $2 \lambda w$, fades as the weight does. L1's stays $\lambda$, so a weight survives only if the data
#    pull harder than that.
#
#    </details>
#
# 2. Do the terms matter more when the backbone learns too?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("fine-tuned-cnn", regularisers="triplet")`, and compare it with `fine-tuned-cnn` by
#    `versus`. The feature that is pressed is then the backbone's own.
#
#    </details>
#
# 3. Sixteen intervals are drawn above. If no term had any effect, how many would you expect to exclude zero?
#
#    <details><summary>Solution</summary>
#
#    One in twenty, so nearly one. A single interval that just excludes zero is weak evidence.
#
#    </details>
