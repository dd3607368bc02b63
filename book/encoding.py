# %% [markdown]
# # Encoding
#
# A [Fisher vector](bags_of_words.ipynb) describes an image by how its descriptors would change a model of all
# descriptors. The usual model, a mixture of diagonal Gaussians, was chosen for SIFT. Deep features are longer, their
# dimensions are correlated, and some are probabilities. Does a better model give a better vector? This chapter builds
# several from their equations, and finds that on a frozen ResNet, with few training images, it does not.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from IPython.display import display

import scene_lib as sl
from scene_lib.book.figures import diagrams, mixtures, results
from scene_lib.checked import format_table, say
from scene_lib.evaluation import studies
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=20)

# %% [markdown]
# ## The idea
#
# Any model $p(X \mid \theta)$ of an image's descriptors gives a vector of fixed length, its *Fisher score*
# $\nabla_\theta \ln p(X \mid \theta)$ ([Jaakkola and Haussler, 1998](reference/bibliography.md "cite:jaakkola1998")).
# The methods differ in what $X$ is, and in the model.

# %% tags=["hide-input"] caption="The basic Fisher vector and three variations, after the survey's Fig. 8." alt="Four rows of boxes, one for each method, from its descriptors through its codebook to its vector."
diagrams.draw_flowchart(
    {"fv-cnn": "a bag of features", "Gaussian mixture": "diagonal covariance"}
    | {"Fisher vector": "means and variances"},
    {"sfv": "a bag of probabilities", "Gaussian mixture": "of their logarithms"}
    | {"Fisher vector": "means and variances"},
    {"mfa-fs": "a bag of features", "Factor analysers": "local subspaces"}
    | {"Fisher scores": "means and loadings"},
    {"vsad": "features and\nprobabilities", "Object classes": "weight the patches"}
    | {"Fisher vector": "means and variances"},
)

# %% [markdown]
# ### Other descriptors
#
# A middle layer keeps detail that the top one drops.
# [Guo et al., 2017](https://arxiv.org/abs/1601.07576 "cite:guo2017lsdhm") encode its cells, each divided by its
# largest entry.

# %% tags=["hide-input"]
chapter.format_recipe("fcv")

# %% [markdown]
# At the other end, a patch's class probabilities $\pi$ are the most abstract description that the network has. But they
# are positive and sum to one, so they lie in a *simplex*, and crowd into its corners, where Gaussians fit badly.
# [Dixit et al., 2015](reference/bibliography.md "cite:dixit2015") move them to the multinomial's *natural parameters*,
#
# $$
# \nu_k = \ln \pi_k \qquad \text{or} \qquad \nu_k = \ln \frac{\pi_k}{\pi_K},
# $$
#
# which are not confined to it.

# %% tags=["hide-input"] caption="Simulated probabilities of three classes, from three kinds of patch, before and after the map." alt="On the left, points crowd along the edges and corners of a triangle. On the right, they form three round clouds."
mixtures.plot_simplex()

# %% tags=["hide-input"]
chapter.format_recipe("sfv")

# %% [markdown]
# [Wang et al., 2017](https://arxiv.org/abs/1609.00153 "cite:wang2017vsad") use the probabilities as the codebook
# instead. A patch's probability $p_{ik}$ for object $k$ takes the place of a Gaussian's posterior, and $\pi_k$,
# $\mu_k$ and $\sigma_k$ are the features' statistics under those weights:
#
# $$
# u_k = \frac{1}{\sqrt{\pi_k}} \sum_i p_{ik} \frac{x_i - \mu_k}{\sigma_k}, \qquad
# v_k = \frac{1}{\sqrt{2 \pi_k}} \sum_i p_{ik} \left( \frac{(x_i - \mu_k)^2}{\sigma_k^2} - 1 \right).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("vsad")

# %% [markdown]
# ### Models for many dimensions
#
# Diagonal Gaussians need many components to follow correlated data. In a *factor analyser*
# ([Ghahramani and Hinton, 1996](reference/bibliography.md "cite:ghahramani1996")), $x = \mu + \Lambda z + \epsilon$ for
# a few standard normal factors $z$, a matrix of *loadings* $\Lambda$, and noise $\epsilon$ of diagonal covariance
# $\Psi$, so one component covers a tilted subspace.

# %% tags=["hide-input"] caption="Four components of each kind, fitted by EM to simulated points. Ellipses lie two deviations out." alt="Points along four slanted lines, twice. Upright ellipses cover them loosely, and tilted thin ones follow them closely."
mixtures.plot_mixture_fits()

# %% [markdown]
# [Dixit and Vasconcelos, 2016](reference/bibliography.md "cite:dixit2016") take the Fisher scores of a mixture of
# factor analysers (MFA). With posteriors $q_{ik}$, and expectations over $z$ given $x_i$ and $k$,
#
# $$
# \begin{aligned}
# \nabla_{\mu_k} &= \Psi^{-1} \sum_i q_{ik} \, (x_i - \mu_k - \Lambda_k \mathbb E z), \\
# \nabla_{\Lambda_k} &= \Psi^{-1} \sum_i q_{ik} \, ((x_i - \mu_k) \, \mathbb E z^\top - \Lambda_k \mathbb E z z^\top).
# \end{aligned}
# $$

# %% tags=["hide-input"]
chapter.format_recipe("mfa-fs")

# %% [markdown]
# Every step of that is differentiable. [Li et al., 2017](reference/bibliography.md "cite:li2017") make it a layer, so
# that the mixture is tuned to separate the classes, and not to fit the patches.

# %% tags=["hide-input"]
chapter.format_recipe("mfafvnet")

# %% [markdown]
# [Liu et al., 2014](https://arxiv.org/abs/1411.6406 "cite:liu2014") let a Gaussian's mean be any sparse combination
# $D^\top z$ of a [dictionary's atoms](sparse_coding.ipynb), which is a mixture of endlessly many components. With $z_i$
# the lasso's code, the score is the code times the residual:
#
# $$
# \nabla_D = \sum_i z_i \, (x_i - D^\top z_i)^\top .
# $$

# %% tags=["hide-input"]
chapter.format_recipe("scfvc")

# %% [markdown]
# ### Models in which patches are not independent
#
# One patch of sky makes a second likely, but the models so far count the hundredth as they count the first.
# [Cinbis et al., 2016](https://arxiv.org/abs/1510.00857 "cite:cinbis2016") let each image draw its own weights, means
# and variances, and take the gradient on their prior. For Dirichlet weights, and $n_k$ of $N$ descriptors in
# component $k$, it is
#
# $$
# \nabla_{\alpha_k} = \psi(\alpha_k + n_k) - \psi(\alpha_k) - \psi(\textstyle\sum_j \alpha_j + N) + \psi(\sum_j \alpha_j).
# $$
#
# The digamma function $\psi$ grows like a logarithm. So the model discounts repeats by itself, which explains why the
# signed square root helps the plain Fisher vector. This recipe takes no root.

# %% tags=["hide-input"]
chapter.format_recipe("latmog")

# %% [markdown]
# [Wei et al., 2017](https://doi.org/10.1109/TIP.2017.2694320 "cite:wei2017") count visual words, and explain them by
# topics $\beta_k$ that may go together, as sand does with water. In the *correlated topic model*
# ([Blei and Lafferty, 2007](https://doi.org/10.1214/07-AOAS114 "cite:blei2007")), an image's topic shares are the
# softmax of $\eta \sim N(\mu, \Sigma)$. With $N(\lambda, \operatorname{diag} \nu)$ as its posterior, and $n_{kw}$ the
# expected count of word $w$ from topic $k$, the scores are
#
# $$
# \begin{aligned}
# \nabla_\mu &= \Sigma^{-1} (\lambda - \mu), \\
# \nabla_{\Sigma^{-1}} &= \tfrac12 (\Sigma - \operatorname{diag} \nu - (\lambda - \mu)(\lambda - \mu)^\top), \\
# \nabla_{\ln \beta_{kw}} &= n_{kw} - \beta_{kw} \textstyle\sum_v n_{kv}.
# \end{aligned}
# $$

# %% tags=["hide-input"]
chapter.format_recipe("ctv")

# %% [markdown]
# ## A live comparison
#
# The quick budget takes 20 images a class, too few for large codebooks, so these are small. The patches are pooled from
# one map for each scale, as in [Spatially invariant features](spatially_invariant.ipynb). `mfa-fs` is left out: on so
# few images, rounding alone moves it by several points.

# %%
if chapter.has_weights("resnet18"):
    methods = [
        sl.create_method("sfv", components=8),
        sl.create_method("scfvc", atoms=16),
    ]
    display(sl.compare(["imagenet-cnn", *methods], scenes))

# %% [markdown]
# ## The recorded results

# %% tags=["hide-input"] caption="Each method's lead over the linear probe, with paired 95% intervals." alt="Dot plots with intervals for nine methods, on Scene15 and on NYUD2."
names = ["imagenet-cnn", "fv-cnn", "fcv", "sfv", "vsad", "mfa-fs", "mfafvnet"]
names += ["scfvc", "latmog", "ctv"]
scene15, nyud2 = (
    sl.recorded_results(names, dataset) for dataset in ("scene15", "nyud2")
)
results.plot_gains_over_controls(scene15, nyud2)

# %% tags=["hide-input"]
scene15

# %% tags=["hide-input"]
nyud2

# %% [markdown]
# The probe sees one scale, and most of these see three. The closer comparisons are between neighbours:

# %% tags=["hide-input"]
pairs = [("mfafvnet", "mfa-fs"), ("latmog", "fv-cnn"), ("ctv", "fv-cnn")]
say(
    *(
        f"- {chapter.describe_comparison(comparison[first], comparison[second])}.\n"
        for first, second in pairs
        for comparison in (scene15, nyud2)
    )
)

# %% [markdown]
# ### The same patches, every encoding
#
# This and the next two studies use 60 images a class of Scene15, and a linear SVM. The survey says that encoding
# probabilities beats encoding features. The papers that it cites disagree on whether to encode a map's cells or the top
# layer's features of patches, so the last two rows have the cells.

# %% tags=["hide-input"]
study = sl.recorded_study("encodings", "scene15")
patch_results = study.where("local-encoding", source="patches")
titles = ["Mean", "Bag of words", "VLAD", "Fisher vector", "Factor analysers"]
runs = {
    title: patch_results.where(encoding=name)[0]
    for title, name in zip(titles, studies.ENCODINGS, strict=True)
}
titles = ["of probabilities", "of their roots", "of their logarithms (`sfv`)"]
for title, space in zip(titles, studies.PROBABILITY_SPACES, strict=True):
    runs[f"Fisher vector {title}"] = study.where(space=space)[0]
runs["Semantic codebook (`vsad`)"] = study["vsad"]
map_results = study.where(source="map")
runs["Fisher vector of the conv cells"] = map_results.where(encoding="fisher")[0]
runs["Mean of the cells at one scale"] = map_results.where(encoding="mean")[0]
rows = [
    [title, f"{run.dimension:,}", str(run.headline), run.format_gain(runs["Mean"])]
    for title, run in runs.items()
]
rows[0][-1] = ""
format_table(["Encoding", "Dim.", "Mean-class", "Points over the mean"], rows)

# %% [markdown]
# ### Layer by layer

# %% tags=["hide-input"] caption="The Fisher vector of each stage's cells at one scale, with 95% intervals." alt="A curve of accuracy over the four stages of ResNet-18."
study, stages = sl.recorded_study("encoded-layers", "scene15"), [1, 2, 3, 4]
stage_results = [study.where(source=f"stage:{stage}")[0] for stage in stages]
results.plot_accuracy_curves(
    {"Fisher vector": stage_results}, stages, "Stage of ResNet-18"
)

# %% tags=["hide-input"]
say(
    f"Against the third stage, the last is at {stage_results[3].format_gain(stage_results[2])} points."
)

# %% [markdown]
# ### More Gaussians, or more dimensions?

# %% tags=["hide-input"] caption="Fisher vectors of the patches, with 95% intervals." alt="Two curves of accuracy against the number of Gaussians, for two sizes of PCA."
study = sl.recorded_study("components", "scene15")
series = {
    f"PCA to {dimension}": [
        study.where(dimensions=dimension, components=component_count)[0]
        for component_count in studies.COMPONENTS
    ]
    for dimension in studies.DIMENSIONS
}
results.plot_accuracy_curves(series, studies.COMPONENTS, "Gaussians")

# %% [markdown]
# ## What this shows
#
# No richer model beats the diagonal mixture here, and on the same patches none is clearly better than their mean. More
# Gaussians do not help. The windows of one map overlap and see much of the picture, so an image has few independent
# patches from which to estimate tens of thousands of scores. The cells, which are not averaged, encode better. The
# papers had more varied patches, weaker networks and harder datasets.
#
# Two ideas do show. Probabilities must leave the simplex before a Gaussian can model them, though that only brings
# them level with the features that they were made from. And `latmog` comes close to `fv-cnn` with no square root, as
# its theory says. The last stage is not clearly the best to encode: the one below it does as well.
#
# ## Exercises
#
# 1. Show that a Fisher score, summed over the training set, is zero once EM has converged. What follows for the vector
#    of one image?
#
#    <details><summary>Solution</summary>
#
#    EM stops at a stationary point of the training set's log-likelihood, whose gradient is that sum. So an image's
#    vector holds only how it differs from the average image.
#
#    </details>
#
# 2. `sfv` reads the logarithms of a softmax. How do those differ from the patch features of `mpp-cnn`?
#
#    <details><summary>Solution</summary>
#
#    $\ln \pi = W x + b - \ln Z(x)$: a linear map of the feature, and one number for each patch. After PCA, the two
#    differ mostly in which directions are kept and how they are weighted.
#
#    </details>
#
# 3. How long is `mfa-fs` at its paper's size, and does that help?
#
#    <details><summary>Solution</summary>
#
#    `sl.create_method("mfa-fs", dimensions=500, components=50, factors=10)` has $50 \cdot 500 \cdot 11$ = 275,000
#    dimensions. The SVM works on the Gram matrix, so only the encoding gets slower. Compare with `versus`.
#
#    </details>
