# %% [markdown]
# # Boltzmann machines
#
# Before large labelled sets, deep networks were trained one layer at a time, on images alone. The layer was a
# *restricted Boltzmann machine* (RBM), a probability model of its input. This chapter builds it and the four deep
# models that [Guo, 2017](https://hdl.handle.net/1887/52990 "cite:guo2017thesis") reviews, and asks what their features
# are worth for scenes. On Scene15 they beat random filters, but not k-means, and the deep ones add little or nothing to
# the RBM.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.figures import diagrams, learners, photos, results
from scene_lib.checked import say
from scene_lib.evaluation.studies import read_recorded_ablations
from scene_lib.methods.patch_learning import get_learning_steps
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=30)

# %% [markdown]
# ## The idea
#
# An RBM has visible units $v$, here the 64 pixels of a patch, and binary hidden units $h$. Every pair has an energy,
# and a probability proportional to $e^{-E}$. With weights $W$ and biases $a$ and $b$,
#
# $$
# E(v, h) = \tfrac12 \lVert v \rVert^2 - a \cdot v - b \cdot h - v^\top W h .
# $$
#
# No two units of a layer are joined, so given one layer, the other's units are independent:
#
# $$
# p(h_j = 1 \mid v) = \sigma(b + W^\top v)_j, \qquad v \mid h \sim \mathcal N(a + Wh, I) .
# $$
#
# The likelihood's gradient compares the data with the model's own samples:
#
# $$
# \frac{\partial \log p}{\partial W} = \langle v h^\top \rangle_\text{data} - \langle v h^\top \rangle_\text{model} .
# $$
#
# The second term needs a Markov chain that has run for long. *Contrastive divergence*
# ([Hinton, 2002](reference/bibliography.md "cite:hinton2002")) starts the chain at the data and stops it after a step.
# *Persistent* chains go on from one batch to the next.
#
# ### One test for all
#
# Every learner here, and in the [next chapter](autoencoders.ipynb), gives 256 features at each place, and is judged as
# by [Coates et al., 2011](reference/bibliography.md "cite:coates2011"). The patches are *whitened*, which removes the
# correlations between their pixels, and the features are averaged over the regions of a
# [spatial pyramid](bags_of_words.ipynb). Only the last step sees a label. Two baselines put random filters, or the
# centres of k-means, in the learner's place. In the tables, k-means is every learner's control, and random filters are
# the control of k-means.

# %% tags=["hide-input"] caption="The test of a learner." alt="Four boxes in a row: patches, the learner, means and a linear SVM."
diagrams.draw_flowchart(
    {"Patches": "8 × 8, whitened", "Learner": "256 features,\nwithout labels"}
    | {"Means": "in each region\nof a pyramid", "Linear SVM": "with labels"}
)

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["rbm", "kmeans-patches"]))

# %% [markdown]
# ## Four ways to go deeper
#
# | Model | Its layers | Inference | Training |
# | --- | --- | --- | --- |
# | [Deep belief network](reference/bibliography.md "cite:hinton2006dbn") (DBN) | Directed, under an RBM | One pass up | Wake-sleep |
# | [Convolutional DBN](reference/bibliography.md "cite:lee2009") | RBMs with shared filters | One pass up | Layer by layer |
# | [Deep Boltzmann machine](reference/bibliography.md "cite:salakhutdinov2009") (DBM) | All undirected | Mean field, up and down | Persistent chains |
# | [Deep energy model](reference/bibliography.md "cite:ngiam2011") (DEM) | Deterministic, except the top | One pass up | Hybrid Monte Carlo |
#
# Each has two hidden layers, which share the 256 features: the second gives 32 of them, or 224 in the convolutional
# model. All start from an RBM on the patches.
#
# A DBN's *wake* phase fits the downward weights to the states that the upward ones infer, and its *sleep* phase fits
# the upward weights to the model's own samples. In a DBM the first layer depends on the second as well as on the
# pixels. *Mean-field* inference therefore updates each layer's probabilities $\mu$ in turn:
#
# $$
# \mu_1 \leftarrow \sigma(b_1 + W_1^\top v + W_2 \mu_2), \qquad \mu_2 \leftarrow \sigma(b_2 + W_2^\top \mu_1) .
# $$
#
# The convolutional DBN lets at most one unit of each pooling block be on. For inputs $I_i$, unit $i$ is on with
# probability $e^{I_i} / (1 + \sum_k e^{I_k})$: max pooling that is still a probability model.

# %% tags=["hide-input"]
say(*map(chapter.format_recipe, ["dbn", "cdbn", "dbm", "dem"]))

# %% [markdown]
# ## What they learn
#
# The figures come from short runs, on a third of the usual examples. k-means finds clean edges. The machines' filters
# are rougher, since many units describe a patch together and none has to resemble it.

# %% caption="Some first-layer filters of each learner." alt="Seven sheets of small grey filters. Those of k-means and the convolutional DBN are edges and stripes, and the other machines' are rougher patterns."
pipelines = {"random-filters": sl.create_method("random-filters")} | {
    name: sl.create_method(name, samples=540 if name == "cdbn" else 16_000)
    for name in ("kmeans-patches", *sl.list_methods(family="boltzmann"))
}
models = {
    name: get_learning_steps(pipeline).fit(scenes)
    for name, pipeline in pipelines.items()
}
learners.plot_filters(models)

# %% caption="The error of reconstruction on held-out patches. A Boltzmann machine does not minimise it, so it only shows that learning goes on. Models with the same greedy start share a curve." alt="Three panels of curves, one for each stage of training. Most fall quickly and level off."
machines = {name: models[name] for name in sl.list_methods(family="boltzmann")}
learners.plot_learning_curves(machines)

# %% caption="Patches of a photograph, and the visible means after 200 steps of each model's chain from them." alt="A row of whitened patches, above four rows of samples that look like faint blotches."
del machines["cdbn"]
learners.plot_samples(machines, photos.load_workshop())

# %% [markdown]
# The chains have forgotten where they began. Their samples vary smoothly, as a photograph does, but have none of its
# sharp edges: these are poor models of patches.
#
# ## A live comparison
#
# One split of so few images cannot tell these three apart. The verdict at the top rests on the recorded runs below.

# %%
sl.compare(["random-filters", "kmeans-patches", "rbm"], scenes, splits=1)

# %% [markdown]
# ## The recorded results
#
# The patches, whitening and pooling, and each learner's rate and penalty, were chosen from a few values by leave-one-out
# ridge regression on the training images of Scene15's first split. The other two splits test on some of those images, so
# the Scene15 scores may be a little high.

# %% tags=["hide-input"]
names = ["random-filters", "kmeans-patches", *sl.list_methods(family="boltzmann")]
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

# %% tags=["hide-input"] caption="What each part adds on Scene15, with paired 95% intervals. Up-down tuning is the wake-sleep step, centring takes each unit's mean off, and rectified units stand in for binary ones." alt="A dot plot with intervals for six parts."
ablations = read_recorded_ablations("boltzmann", "scene15")
results.plot_paired_gains(ablations)

# %% tags=["hide-input"]
chapter.summarise_ablations(ablations)

# %% [markdown]
# ## What this shows
#
# On Scene15 training matters: an RBM is far ahead of its own untrained start, and a few points ahead of random filters
# with a good threshold. After that, little does. No machine beats k-means, which is simpler and quicker, and no
# refinement of the training shows a clear gain. With 256 features and one mean for each region, the pipeline decides
# more than the learner, as Coates et al. found. [`spm`](bags_of_words.ipynb), on SIFT, is far ahead of them all. On
# NYUD2, no machine can be told from random filters.
#
# These models are small and briefly trained, and are judged only as frozen features. That says nothing of their
# likelihoods, nor of pre-training a network that is then tuned on labels, which is what made them famous.
#
# ## Exercises
#
# 1. Sum the hidden units out of $e^{-E}$. What is the *free energy* $F(v)$, with $p(v) \propto e^{-F(v)}$?
#
#    <details><summary>Solution</summary>
#
#    The sum splits into a factor $1 + e^{(b + W^\top v)_j}$ for each unit. So $F$ is
#    $\tfrac12 \lVert v \rVert^2 - a \cdot v$, less $\operatorname{softplus}(b + W^\top v)_j$ for every $j$. The deep
#    energy model puts a network's output in place of the last $v$.
#
#    </details>
#
# 2. The whitened patches are scaled to a deviation above one. What would an RBM learn from Gaussian data of unit
#    variance?
#
#    <details><summary>Solution</summary>
#
#    Nothing: with $W = 0$ the visible units' own noise is that distribution already. The scale sets how much of a patch
#    the hidden units have to explain.
#
#    </details>
