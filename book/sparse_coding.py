# %% [markdown]
# # Sparse coding
#
# A [bag of words](bags_of_words.ipynb) rounds each patch to one word, however badly that word fits. What if a patch
# could be a weighted sum of a few words? This chapter shows how to find such sums and how to learn the words for
# them, and builds ten methods from the idea. With a linear classifier they come close to what the spatial pyramid
# gets with a kernel, and they differ little from each other.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.figures import diagrams, photos, sparse
from scene_lib.checked import say
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=30)

# %% [markdown]
# ## The idea
#
# The words are now called *atoms*. They are the rows $d_k$ of a *dictionary* $D$, and there are more of them than a
# descriptor $x$ has dimensions, so many sums $zD$ rebuild it. The *lasso* chooses one with few terms:
#
# $$
# z(x) = \arg\min_z \; \tfrac12 \lVert x - zD \rVert^2 + \lambda \lVert z \rVert_1 .
# $$
#
# The penalty's slope is $\lambda$ however small a coefficient is. So an atom stays at exactly zero unless its
# correlation with the residual $r = x - zD$ reaches that price:
#
# $$
# d_k \cdot r = \lambda \operatorname{sign} z_k \;\text{ if } z_k \ne 0, \qquad
# \lvert d_k \cdot r \rvert \le \lambda \;\text{ if } z_k = 0 .
# $$

# %% tags=["hide-input"] caption="Sparse coding changes three steps of the spatial pyramid: the code, the pooling and the classifier." alt="Two rows of boxes. The first leads from dense SIFT through the nearest word and counts to a kernel SVM. The second leads from dense SIFT through a sparse code and maxima to a linear SVM."
diagrams.draw_flowchart(
    {
        "Dense SIFT": "128 numbers\na patch",
        "Nearest word": "one entry,\nequal to one",
        "Counts": "in each region\nof a pyramid",
        "Kernel SVM": "intersection",
    },
    {
        "Dense SIFT": "128 numbers\na patch",
        "Sparse code": "a few entries,\nof any size",
        "Maxima": "in each region\nof a pyramid",
        "Linear SVM": "one against\nthe rest",
    },
)

# %% [markdown]
# ### Learn the atoms
#
# A good dictionary makes the mean objective of the training descriptors $X$ small. Its atoms are held within unit
# length, or they would grow and make the penalty vanish. The problem is convex in the codes $Z$ and convex in $D$,
# though not in both, so learning alternates. With the codes fixed, only $A = Z^\top Z$ and $B = Z^\top X$ matter, and
# each atom in turn has a best value:
#
# $$
# u = d_k + \frac{B_k - A_k D}{A_{kk}}, \qquad d_k \leftarrow \frac{u}{\max(1, \lVert u \rVert)} .
# $$
#
# *Batch* learning codes all the descriptors before each update. *Online* learning
# ([Mairal et al., 2010](reference/bibliography.md "cite:mairal2010")) codes a few, adds their share to running sums
# $A$ and $B$, and updates at once. Neither has a learning rate. Atoms of SIFT are hard to draw, so here are atoms of
# pixels.

# %% caption="Atoms learned online from the 8 × 8 patches of one photograph, and the code of the marked patch, with its four largest terms. Each square is scaled to full contrast. Photograph by danielbuechele, CC BY 2.0." alt="A grey photograph beside a sheet of small atoms, most of them edges and stripes. Below is a bar chart that is zero for all but a few atoms, and then a patch, its reconstruction and four atoms."
sparse.plot_atoms_and_code(photos.load_pagoda(), (46, 57))

# %% [markdown]
# ### Find the code
#
# The lasso has no closed form. Iterative shrinkage and thresholding (ISTA) takes a gradient step on the squared error,
# and then shrinks every coefficient towards zero. With $L$ the largest eigenvalue of $DD^\top$,
#
# $$
# z_{t+1} = S_{\lambda / L} \Big( y_t + \tfrac1L (x - y_t D) D^\top \Big), \qquad
# S_\theta(v) = \operatorname{sign}(v) \max(\lvert v \rvert - \theta, 0),
# $$
#
# where $y_t = z_t$. Fast ISTA, or FISTA ([Beck and Teboulle, 2009](reference/bibliography.md "cite:beck2009")), steps
# from further along the last move instead, which improves the bound on the objective's excess from $1/t$ to $1/t^2$:
#
# $$
# y_t = z_t + \frac{s_{t-1} - 1}{s_t} (z_t - z_{t-1}), \qquad s_t = \frac{1 + \sqrt{1 + 4 s_{t-1}^2}}{2}, \quad s_0 = 1 .
# $$
#
# Or do not iterate at all. *Predictive sparse decomposition*
# ([Kavukcuoglu et al., 2010](reference/bibliography.md "cite:kavukcuoglu2010")) trains one layer to guess the code,
# for half the price of one step:
#
# $$
# F(x) = g \odot S_1(xW + b), \qquad \min_{W, b, g} \sum_i \lVert z(x_i) - F(x_i) \rVert^2 .
# $$

# %% caption="Distance from the exact lasso solution, for SIFT descriptors of the mirrored photograph. The dictionary and the predictor were learned from the photograph itself." alt="Two log-log charts against the number of steps, of the objective's excess and of the codes' error. In both, FISTA's curve falls away below ISTA's, and the learned predictor is a level line that both curves cross."
sparse.plot_convergence(photos.load_pagoda())

# %% [markdown]
# Where a curve crosses the dotted line, that many steps are worth one prediction. The two panels can disagree
# because SIFT atoms resemble each other: different codes rebuild a descriptor almost equally well. The same likeness
# makes $L$ large and the steps small.
#
# So the library's encoders use neither iteration, but an *active set*. They add the atom that most breaks the
# conditions above, adjust those in use, drop any whose coefficient reaches zero, and repeat. That takes about one
# round for each non-zero.
#
# ## Ten methods
#
# ### Pool the maximum
#
# ScSPM, the spatial pyramid with sparse codes ([Yang et al., 2009](reference/bibliography.md "cite:yang2009")), keeps,
# for each region $R$ of a pyramid and each atom, the strongest use:
#
# $$
# f_{Rk} = \max_{i \in R} \lvert z_{ik} \rvert .
# $$
#
# This says how clearly a pattern occurs and ignores how often, so a wall of like patches cannot drown the rest.
# `predictive-sc` pools $F(x)$ in the same way.

# %% tags=["hide-input"]
say(chapter.format_recipe("scspm"), "\n", chapter.format_recipe("predictive-sc"))

# %% [markdown]
# ### Stay local
#
# The lasso may rebuild two like descriptors from different atoms, and then pooling sees nothing in common between
# them. Three methods favour nearby atoms. *Local coordinate coding*
# ([Yu et al., 2009](reference/bibliography.md "cite:yu2009")) prices each atom by its distance:
#
# $$
# \min_z \; \tfrac12 \lVert x - zD \rVert^2 + \mu \sum_k \lvert z_k \rvert \, \lVert x - d_k \rVert^2 .
# $$
#
# *Locality-constrained linear coding* ([Wang et al., 2010](reference/bibliography.md "cite:wang2010")) takes the
# five nearest atoms and needs no lasso. Least squares with weights that sum to one is a small linear system:
#
# $$
# z \propto \big( C + \epsilon \operatorname{tr}(C) \, I \big)^{-1} \mathbf{1}, \qquad C_{jk} = (d_j - x) \cdot (d_k - x) .
# $$
#
# *Super-vector coding* ([Zhou et al., 2010](reference/bibliography.md "cite:zhou2010")) takes the nearest atom alone,
# and keeps the residual beside a constant $s$. It pools by averaging: if a share $p_k$ of a region's descriptors
# falls to atom $k$, with mean $m_k$, that atom's block is
#
# $$
# \sqrt{p_k} \; [\, s, \; m_k - d_k \,] .
# $$

# %% tags=["hide-input"]
say(
    *(
        say(chapter.format_recipe(name), "\n")
        for name in ("lcc", "llc", "super-vector")
    )
)

# %% [markdown]
# ### Tie like descriptors together
#
# Three more ask directly that like descriptors get like codes. *Laplacian sparse coding*
# ([Gao et al., 2010](reference/bibliography.md "cite:gao2010")) joins each descriptor to its nearest, with their
# histogram intersection as the weight $W_{ij}$, and adds to the sum of the lasso objectives
#
# $$
# \frac{\beta}{2} \sum_{i < j} W_{ij} \lVert z_i - z_j \rVert^2 = \frac{\beta}{2} \operatorname{tr} (Z^\top \mathcal{L} Z),
# $$
#
# where $\mathcal{L}$ is the graph's Laplacian. In a *hypergraph*
# ([Gao et al., 2013](reference/bibliography.md "cite:gao2013")) an edge $e$ joins a whole group, here a descriptor and
# its nearest, and the term is the spread about the group's mean code $\bar z_e$:
#
# $$
# \frac{\beta}{2} \sum_e w_e \sum_{i \in e} \lVert z_i - \bar z_e \rVert^2 .
# $$
#
# Each is solved jointly for a sample of training descriptors. A new descriptor is drawn towards the fixed codes, or
# group means, of its nearest in that sample, so no test image affects another.
#
# *Smooth sparse coding* ([Balasubramanian et al., 2013](reference/bibliography.md "cite:balasubramanian2013")) has one
# code rebuild a whole neighbourhood, weighted by a kernel $w_{ij}$. That amounts to coding the neighbourhood's mean.
# It also replaces the lasso by *marginal regression*, which fits each atom by itself:
#
# $$
# m_i \propto \sum_j w_{ij} \, x_j, \qquad z_{ik} = d_k \cdot m_i ,
# $$
#
# and keeps the largest coefficients while $\lVert z_i \rVert_1$ stays within a budget.

# %% tags=["hide-input"]
smoothed_methods = ("laplacian-sc", "hypergraph-sc", "smooth-sc")
say(*(say(chapter.format_recipe(name), "\n") for name in smoothed_methods))

# %% [markdown]
# ### Add a layer
#
# *Hierarchical sparse coding* ([Yu et al., 2011](reference/bibliography.md "cite:yu2011")) does without SIFT. Its first
# layer codes tiny patches of pixels. Its second explains a region's codes together, by their variances: $v_j$ is the
# mean squared coefficient of one atom in one cell, and each row of $\Phi$ is a learned pattern of variances. The
# region's code $\alpha$ is the mixture of those patterns that fits best:
#
# $$
# \min_{\alpha \ge 0, \; \sum_k \alpha_k = 1} \; \sum_j \frac{v_j}{(\alpha \Phi)_j} .
# $$
#
# *Deep sparse coding* ([He et al., 2014](reference/bibliography.md "cite:he2014")) stacks lassos. Sparse codes change
# too abruptly to be coded again as they are, so those of neighbouring patches are max-pooled into $p$ and embedded as
# $pW$. With $\delta = \lVert (p - p') W \rVert$ for two windows of one image, $W$ lowers
#
# $$
# \delta^2 \;\text{ if they are adjacent}, \qquad \max(0, \text{margin} - \delta)^2 \;\text{ if not}.
# $$
#
# The image's vector joins the pyramids of all the layers.

# %% tags=["hide-input"]
say(
    chapter.format_recipe("hierarchical-sc"), "\n", chapter.format_recipe("deep-sc")
)

# %% [markdown]
# ## Does the code matter?
#
# With one neighbour, `llc` rounds each patch to its nearest word. So these runs share their descriptors, number of
# atoms, pooling and classifier, and differ in how they code. To keep this quick, the dictionaries are small,
# and there is one split.

# %%
overrides = {"atoms": 256, "penalty": 0.25, "rounds": 8}
models = [
    sl.create_method("llc", atoms=256, neighbours=1),
    sl.create_method("llc", atoms=256),
    sl.create_method("scspm", **overrides),
    sl.create_method("laplacian-sc", **overrides),
    sl.create_method("predictive-sc", **overrides),
]
runs = sl.compare(models, scenes, splits=1)
runs

# %% tags=["hide-input"]
quantised, local, lasso, graph, predicted = runs
differences = {
    "from one word to five nearby atoms": local.format_gain(quantised),
    "from one word to the lasso": lasso.format_gain(quantised),
    "from the lasso to the lasso on a graph": graph.format_gain(lasso),
    "from the lasso to its prediction": predicted.format_gain(lasso),
}
say(
    "The change in accuracy, in points, with paired 95% intervals:\n\n",
    *(
        say(f"- {step}: ", difference, "\n")
        for step, difference in differences.items()
    ),
)

# %% [markdown]
# An interval that includes zero leaves the order open. The recorded runs have more images and more atoms.
#
# ## The recorded results
#
# These methods use no network, so they are compared in pairs, and not with a probe.
# `spm` is listed for reference; its patches lie closer
# together, and its SVM has a kernel.

# %% tags=["hide-input"]
names = ["spm", *sl.list_methods(family="sparse-coding")]
recorded = {name: sl.recorded_results(names, name) for name in ("scene15", "nyud2")}
recorded["scene15"]

# %% tags=["hide-input"]
recorded["nyud2"]

# %% tags=["hide-input"]
lines = []
for dataset, comparison in recorded.items():
    results_by_title = {result.title: result for result in comparison}
    if missing := [f"`{name}`" for name in names if name not in results_by_title]:
        lines.append(f"**Not recorded on `{dataset}`:** {', '.join(missing)}.")
    if "scspm" in results_by_title:
        lines += [
            f"{chapter.describe_comparison(result, results_by_title['scspm'])}."
            for name, result in results_by_title.items()
            if name != "scspm"
        ]
say(*(f"- {line}\n" for line in lines))

# %% [markdown]
# ## What this shows
#
# A sparse code keeps more of a patch than a word does, and the price is an optimisation for every patch. The variants
# either lower that price (`llc`, `predictive-sc`, `smooth-sc`) or steady the code (`lcc` and the graphs), or stack it.
# None of that buys accuracy here. `scspm` cannot be told apart from `spm`, and only `super-vector`, which keeps the
# residuals as VLAD does, is ahead of `scspm`, on Scene15. Several variants are cut down to run on a CPU, as their notes
# say, so a loss here does not refute a paper.
#
# Every dictionary in this chapter is learned without labels. An atom earns its place by rebuilding patches, whether or
# not it tells a kitchen from an office. But look again at `predictive-sc`: one linear map applied to every patch, a
# threshold, and a maximum over regions. That is a layer of a convolutional network, and training such layers on labels
# leads to the [pre-trained networks](pretrained.ipynb).
#
# ## Exercises
#
# 1. What is the smallest $\lambda$ at which the code of $x$ is all zeros? What follows for a patch of blank sky?
#
#    <details><summary>Solution</summary>
#
#    At $z = 0$ the residual is $x$, so the conditions hold once $\lambda \ge \max_k \lvert d_k \cdot x \rvert$. Atoms
#    are at most of unit length, so any descriptor shorter than $\lambda$ has a zero code. A faint patch keeps a short
#    SIFT descriptor, and so adds nothing to `scspm`'s vector, where a bag of words gives it a word.
#
#    </details>
#
# 2. Show that if the atoms are orthonormal, one step of ISTA from zero solves the lasso. Which two methods lean on
#    this?
#
#    <details><summary>Solution</summary>
#
#    Then $DD^\top = I$ and $L = 1$. The objective splits into
#    $\tfrac12 (z_k - d_k \cdot x)^2 + \lambda \lvert z_k \rvert$ for each atom, plus a constant, and its minimum is
#    $S_\lambda(xD^\top)$. `predictive-sc` has this form with learned weights, and `smooth-sc` thresholds the same
#    correlations. Neither lets one atom explain another away.
#
#    </details>
#
# 3. Does a sparser code classify better?
#
#    <details><summary>Solution</summary>
#
#    Evaluate `sl.create_method("scspm", atoms=256, penalty=p)` for `p` of 0.05, 0.15 and 0.5, and read the paired
#    differences from `result.versus(other)`. Watch the seconds too: the solver takes about a round for each non-zero.
#    To choose a penalty and then report its accuracy, compare them on training images alone.
#
#    </details>
