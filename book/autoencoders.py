# %% [markdown]
# # Autoencoders
#
# An autoencoder learns features by rebuilding its input from them. Given enough units it can simply copy, and then
# learns nothing. This chapter builds seven ways to prevent that, and gives them the same test as the
# [Boltzmann machines](boltzmann.ipynb). On Scene15, it matters a great deal that copying is prevented, and little how.
# The exception is a narrow layer, which is not enough by itself.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.figures import diagrams, learners, photos, results
from scene_lib.checked import format_table, say
from scene_lib.evaluation import studies
from scene_lib.methods.patch_learning import get_learning_steps
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=30)

# %% [markdown]
# ## The idea
#
# The code of a patch $x$ is $h = f(W^\top x + b)$, for a nonlinearity $f$, and the same weights decode it. Training
# lowers the error of reconstruction plus, in some variants, a penalty $\Omega$:
#
# $$
# \tfrac12 \lVert x - (Wh + a) \rVert^2 + \lambda \, \Omega .
# $$

# %% tags=["hide-input"] caption="An autoencoder. Each variant changes one box." alt="Four boxes in a row: patch, encoder, code and decoder."
diagrams.draw_flowchart(
    {"Patch": "perhaps corrupted", "Encoder": "filters and\na nonlinearity"}
    | {"Code": "perhaps penalised,\nor pooled", "Decoder": "the same filters"}
)

# %% [markdown]
# | Autoencoder | What keeps it from copying |
# | --- | --- |
# | [Sparse](reference/bibliography.md "cite:ranzato2007") | $\Omega = \sum_j \operatorname{KL}(\rho \Vert \bar h_j)$ holds each unit's mean near a small $\rho$ |
# | [Denoising](reference/bibliography.md "cite:vincent2008") | The encoder sees $x$ with noise, and the loss without |
# | [Contractive](reference/bibliography.md "cite:rifai2011") | $\Omega = \lVert \partial h / \partial x \rVert_F^2$ |
# | [Saturating](https://arxiv.org/abs/1301.3577 "cite:goroshin2013") | $\Omega$ is each unit's distance from a flat part of $f$ |
# | [Zero-bias](https://arxiv.org/abs/1402.3337 "cite:konda2015") | A unit is linear above a threshold, and silent below |
# | [Convolutional](reference/bibliography.md "cite:masci2011") | Only the largest activity of each block is decoded |
# | [Deep](reference/bibliography.md "cite:hinton2006ae") | The innermost layer is narrower than the input, and the weights start from RBMs |

# %% tags=["hide-input"]
family_methods = sl.list_methods(family="autoencoder")
say(*map(chapter.format_recipe, family_methods))

# %% [markdown]
# The deep one has 224 features from its first layer and 32 from its second, and the convolutional one 32 and 224.
#
# ## What they learn
#
# The figures come from short runs, on a third of the usual examples. *Plain* is `sparse-ae` without its penalty.

# %% caption="Some first-layer filters of each autoencoder." alt="Eight sheets of small grey filters. The plain autoencoder's look like noise. The others are noisy too, with some local edges and stripes."
pipelines = {"plain": sl.create_method("sparse-ae", penalty=0, samples=16_000)} | {
    name: sl.create_method(name, samples=540 if name == "conv-ae" else 16_000)
    for name in family_methods
}
models = {
    name: get_learning_steps(pipeline).fit(scenes)
    for name, pipeline in pipelines.items()
}
learners.plot_filters(models)

# %% caption="The error of reconstruction on held-out patches." alt="Three panels of falling curves. The plain autoencoder's ends lowest."
learners.plot_learning_curves(models)

# %% caption="Whitened patches of a photograph, and each autoencoder's reconstruction." alt="Eight rows of patches. The plain autoencoder's match the top row, and the others are smoother."
del models["conv-ae"]
learners.plot_reconstructions(models, photos.load_workshop())

# %% [markdown]
# ## A live comparison

# %%
compared_models = [
    pipelines[name] for name in ("plain", "sparse-ae", "zero-bias-ae")
]
sl.compare(compared_models, scenes, splits=1)

# %% [markdown]
# ## The recorded results
#
# k-means is every autoencoder's control, and random filters are the control of k-means.
#
# The patches, whitening and pooling, and each learner's rate and penalty, were chosen from a few values by leave-one-out
# ridge regression on the training images of Scene15's first split. The other two splits test on some of those images, so
# the Scene15 scores may be a little high.

# %% tags=["hide-input"]
names = ["random-filters", "kmeans-patches", *family_methods]
scene15, nyud2 = (
    sl.recorded_results(names, dataset) for dataset in ("scene15", "nyud2")
)
scene15

# %% tags=["hide-input"]
nyud2

# %% tags=["hide-input"]
say(
    *(
        f"- {chapter.summarise_gains(comparison)}.\n"
        for comparison in (scene15, nyud2)
    )
)

# %% tags=["hide-input"] caption="What each part adds on Scene15, with paired 95% intervals." alt="A dot plot with intervals for seven parts."
ablations = studies.read_recorded_ablations("autoencoders", "scene15")
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(ablations)

# %% [markdown]
# ## Four families side by side
#
# Table 2.4 of [Guo, 2017](https://hdl.handle.net/1887/52990 "cite:guo2017thesis") rates CNNs, RBMs, autoencoders and
# sparse coding. Three of its rows can be measured:
#
# | | CNNs | RBMs | Autoencoders | Sparse coding |
# | --- | --- | --- | --- | --- |
# | Quick to train | No | No | Yes | Yes |
# | Good with few images | Weakly | Weakly | Yes | Yes |
# | Invariant | Weakly | No | No | Yes |
#
# Two CNNs stand for their family: `imagenet-cnn` is pre-trained and frozen, and [`small-cnn`](building_blocks.ipynb)
# learns from these images alone. [`scspm`](sparse_coding.ipynb) stands for sparse coding, and has a head start: it
# codes SIFT, not pixels.

# %% tags=["hide-input"] caption="Accuracy against the number of training images, on Scene15." alt="Five rising lines. The pre-trained CNN's is highest, the small one's lowest, and those of the RBM and the autoencoder lie together."
size_study = sl.recorded_study("family-sizes", "scene15")
full_results = {
    result.method: result
    for result in sl.recorded_results(studies.FAMILIES, "scene15")
}
full_results["small-cnn"] = studies.read_recorded_ablations(
    "cnn-layers", "scene15"
)["PReLU"][1]
series = {
    name: [*size_study.where(name), full_results[name]] for name in studies.FAMILIES
}
results.plot_accuracy_curves(
    series, [*studies.TRAINING_SIZES, 100], "Training images a class"
)

# %% [markdown]
# To measure invariance, train on the images as they are, and shift, enlarge or turn the test images. These runs use the
# quick subset. The seconds are those of training and testing the unchanged run on one thread, and leave out the
# pre-training on ImageNet.

# %% tags=["hide-input"]
runs = {
    warp: sl.recorded_study("family-invariance", f"scene15 {warp}")
    for warp in studies.WARPS
}
rows = [
    [warp.capitalize(), *(str(run[name].headline) for name in studies.FAMILIES)]
    for warp, run in runs.items()
]
seconds = (str(runs["unchanged"][name].cost) for name in studies.FAMILIES)
format_table(
    ["Test images", *studies.FAMILIES], [*rows, ["Cold seconds", *seconds]]
)

# %% [markdown]
# ## What this shows
#
# The plain autoencoder reconstructs best and classifies worst, behind even random filters. On Scene15 the variants end
# within about two points of each other and of the Boltzmann machines, all a little behind k-means. So the error of
# reconstruction is no guide to a feature's worth. The deep autoencoder owes its place to its start from RBMs: with the
# narrow layer alone it is little better than the plain one. NYUD2 is too small to tell any of them from random filters.
#
# The measurements bear out little of the review's table. The RBM and the autoencoder cost about the same and need as
# many images. Sparse coding is ahead of both with few images, but it is as far ahead with many, and it loses the most
# to a small turn. It also costs several times as much as the RBM, which the review calls the slow one. The pre-trained
# CNN needs the fewest images, and the one from scratch the most.
#
# ## Exercises
#
# 1. Write the contractive penalty of logistic units without a Jacobian. In which two ways can a unit make it small?
#
#    <details><summary>Solution</summary>
#
#    It is $\sum_j h_j^2 (1 - h_j)^2 \lVert W_j \rVert^2$. A unit can shrink its weights or saturate. Tied weights rule
#    out the first, since the decoder needs them. So this penalty too drives units to the flat parts of $f$.
#
#    </details>
#
# 2. The features are averaged over a region. Why is a linear code useless then, however well it reconstructs?
#
#    <details><summary>Solution</summary>
#
#    The mean of linear codes is the code of the mean patch, and that is nearly flat in any region. Only a nonlinearity
#    turns "there are edges here" into a mean above zero.
#
#    </details>
