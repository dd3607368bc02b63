# %% [markdown]
# # From bags of words to Fisher vectors
#
# For a decade before deep networks, scenes were classified in one way: describe many small patches, and summarise
# the descriptions in one vector. What should that summary keep? This chapter starts from a plain count of patch
# types, and shows that two additions pay: roughly where each patch lies, and how it differs from its type.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
import scene_lib as sl
from scene_lib.book.figures import descriptors, diagrams, photos, words
from scene_lib.checked import say
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget, per_class=30)

# %% [markdown]
# ## Descriptors with a fixed vocabulary
#
# Like [GIST](gist.ipynb), the first four methods describe the whole image by a rule that is fixed in advance.
#
# - `tiny-image` ([Torralba et al., 2008](reference/bibliography.md "cite:torralba2008")) shrinks the image to a
#   thumbnail and takes the class of the nearest training thumbnail. It shows how little raw pixels give.
# - `hog`, histograms of oriented gradients ([Dalal and Triggs, 2005](reference/bibliography.md "cite:dalal2005")),
#   counts gradient orientations in the cells of a grid, and normalises each block of cells, which removes local
#   contrast.
# - `lbp`, local binary patterns ([Ojala et al., 2002](reference/bibliography.md "cite:ojala2002")), gives each pixel
#   one bit for each neighbour on a circle, saying which of the two is brighter, and counts those codes. No change of
#   lighting that keeps the order of brightness can alter them.
# - `centrist` ([Wu and Rehg, 2011](reference/bibliography.md "cite:wu2011")) counts such codes of the eight adjacent
#   pixels in 31 overlapping blocks, and shortens each block's histogram by PCA.
#
# A fifth, `otc` ([Margolin et al., 2014](reference/bibliography.md "cite:margolin2014")), describes patches: it
# reads a patch's mean profile along eight directions, and keeps those curves' slopes and bends. No fixed rule sorts
# such descriptors into bins, so it needs the learned vocabulary that the rest of this chapter is about.

# %% caption="What the handcrafted descriptors see. Photograph by danielbuechele, CC BY 2.0." alt="A photograph of a pagoda, and the local patterns that the handcrafted descriptors find in it."
descriptors.plot_local_descriptors(photos.load_pagoda())

# %% [markdown]
# ## The idea
#
# A text can be sorted by topic from its word counts alone. An image has no words, so make some: cluster the patches
# of the training images, and call each cluster a *visual word*. The six methods below share their patch descriptor,
# and differ in what they keep about each word.

# %% tags=["hide-input"] caption="Three summaries of the same descriptors." alt="Three rows of boxes. Each leads from dense SIFT through a codebook and a summary to a classifier: counts, offsets, and offsets with spreads."
diagrams.draw_flowchart(
    {
        "Dense SIFT": "128 numbers\na patch",
        "k-means": "the nearest word",
        "Counts": "bovw, spm,\nhik-codebook, lda-topics",
        "Kernel SVM": "intersection\nor chi-squared",
    },
    {
        "Dense SIFT": "128 numbers\na patch",
        "k-means": "the nearest word",
        "Offsets": "vlad",
        "Linear SVM": "one against\nthe rest",
    },
    {
        "Dense SIFT": "64 numbers\nafter PCA",
        "Gaussian mixture": "a share for\neach word",
        "Offsets, spreads": "ifv",
        "Linear SVM": "one against\nthe rest",
    },
)

# %% [markdown]
# ### Describe a patch
#
# SIFT, the scale-invariant feature transform ([Lowe, 2004](reference/bibliography.md "cite:lowe2004")), cuts a patch
# into 4 × 4 cells and sums the gradients of each cell in 8 directions. Scaling the 128 sums to unit length removes
# contrast, and clipping them keeps one strong edge from hiding the rest. Lowe describes only corners and blobs, but
# blank sky is evidence about a scene too, so *dense* SIFT describes every patch of a grid. A faint patch keeps a short
# descriptor, or its noise would pass for texture.

# %% caption="Three patches of 16 × 16 pixels under their descriptors. A ray points from dark to light, and its length is one of the 128 numbers. Photograph by danielbuechele, CC BY 2.0." alt="A grey photograph with three small squares marked, and each square enlarged under a four by four grid of stars. The roof's rays share a direction, the tree's point everywhere, and the sky's are very short."
words.plot_sift_patches(
    photos.load_pagoda(), {"Roof": (11, 14), "Tree": (26, 26), "Sky": (3, 25)}
)

# %% [markdown]
# ### Count the words
#
# k-means finds $K$ centres $c_k$ among the training descriptors. These are the words, and together the *codebook*. An
# image with descriptors $x_1, \dots, x_N$ becomes a *bag of words*
# ([Csurka et al., 2004](reference/bibliography.md "cite:csurka2004")):
#
# $$
# h_k = \frac{1}{N} \sum_i a_{ik}, \qquad a_{ik} = 1 \text{ if } c_k \text{ is the centre nearest } x_i \text{, else } 0.
# $$
#
# Euclidean distance suits histograms badly, since the commonest words decide it. Two kernels do better. One
# measures the overlap, and the other weighs each difference against the counts that it lies between:
#
# $$
# I(h, g) = \sum_k \min(h_k, g_k), \qquad
# K_{\chi^2}(h, g) = \exp \Big( -\gamma \sum_k \frac{(h_k - g_k)^2}{h_k + g_k} \Big).
# $$

# %% tags=["hide-input"]
chapter.format_recipe("bovw")

# %% [markdown]
# ### Say roughly where
#
# A bag cannot tell sky above from water below. The *spatial pyramid*
# ([Lazebnik et al., 2006](https://doi.org/10.1109/CVPR.2006.68 "cite:lazebnik2006")) also counts words in the cells
# of a $2^l \times 2^l$ grid, for $l = 0, \dots, L$. Let $I_l$ be the intersection of two images' counts at level
# $l$: the number of patches that can be paired by word and cell. A pair that first appears one level coarser is
# worth half as much:
#
# $$
# K = I_L + \sum_{l < L} \frac{I_l - I_{l+1}}{2^{L-l}} = \frac{I_0}{2^L} + \sum_{l \ge 1} \frac{I_l}{2^{L-l+1}}.
# $$
#
# Weights pass through a minimum, so this is one intersection of two long, weighted histograms.

# %% caption="Eight words learned from this one photograph, and its pyramid of two levels. Photograph by danielbuechele, CC BY 2.0." alt="A photograph, a map of it in eight colours, and eight rows of similar patches. Below are five histograms: the top right quadrant is nearly all one word, that of the sky."
words.plot_word_map(photos.load_pagoda())

# %% tags=["hide-input"]
chapter.format_recipe("spm")

# %% [markdown]
# ### Choose the words differently
#
# SIFT is itself a histogram, so [Wu and Rehg, 2009](https://doi.org/10.1109/ICCV.2009.5459178 "cite:wu2009") cluster
# it by intersection too. In that kernel's space, the squared distance from $x$ to the mean of a cluster $C$ is
#
# $$
# I(x, x) - \frac{2}{|C|} \sum_{y \in C} I(x, y) + \frac{1}{|C|^2} \sum_{y, y' \in C} I(y, y').
# $$
#
# The middle term seems to need the whole cluster. But it is a sum of 128 functions of one number each, and once
# those numbers are rounded, each function is a small table.

# %% tags=["hide-input"]
chapter.format_recipe("hik-codebook")

# %% [markdown]
# ### Group the words into topics
#
# Words for foliage occur together, as do words for windows.
# [Fei-Fei and Perona, 2005](https://doi.org/10.1109/CVPR.2005.16 "cite:feifei2005") learn such themes without
# marking any, by latent Dirichlet allocation ([Blei et al., 2003](reference/bibliography.md "cite:blei2003")). A topic
# $t$ is a distribution $\beta_t$ over words, and an image draws its words from its own mixture $\theta$ of topics:
#
# $$
# p(\text{word } k) = \sum_t \theta_t \, \beta_{tk}, \qquad \theta \sim \operatorname{Dirichlet}(\alpha).
# $$
#
# The inferred $\theta$ is a much shorter feature than the histogram. It cannot know more than the histogram does.

# %% tags=["hide-input"]
chapter.format_recipe("lda-topics")

# %% [markdown]
# ### Keep what rounding loses
#
# A count forgets how each patch differed from its word. VLAD, the vector of locally aggregated descriptors
# ([Jégou et al., 2010](reference/bibliography.md "cite:jegou2010")), sums those differences instead, which gives 128
# numbers a word for the price of the same search:
#
# $$
# v_k = \sum_i a_{ik} \, (x_i - c_k).
# $$
#
# A brick wall puts hundreds of like patches into one sum. A signed square root damps such bursts, and so does scaling
# each $v_k$ to the same length ([Arandjelović and Zisserman, 2013](reference/bibliography.md "cite:arandjelovic2013")).

# %% tags=["hide-input"]
chapter.format_recipe("vlad")

# %% [markdown]
# The *Fisher vector* ([Perronnin et al., 2010](https://doi.org/10.1007/978-3-642-15561-1_11 "cite:perronnin2010"))
# makes each word a Gaussian, with weight $\pi_k$, mean $\mu_k$ and diagonal deviation $\sigma_k$. It is the gradient
# of the image's log-likelihood: how its patches would pull each mean and each width. With $q_{ik}$ the probability
# that patch $i$ came from Gaussian $k$, and $z_{ik} = (x_i - \mu_k) / \sigma_k$,
#
# $$
# u_k = \frac{1}{N \sqrt{\pi_k}} \sum_i q_{ik} \, z_{ik}, \qquad
# w_k = \frac{1}{N \sqrt{2 \pi_k}} \sum_i q_{ik} \, (z_{ik}^2 - 1).
# $$
#
# The *improved* vector adds the signed square root, unit length, and a vector for each of eight regions: the whole
# image, three bands and four quadrants. PCA comes first, because a diagonal Gaussian cannot model correlations.

# %% tags=["hide-input"]
chapter.format_recipe("ifv")

# %% [markdown]
# ## How many words, and how many levels?
#
# Both make the histogram finer: one in appearance, the other in position. One level is a plain bag. To keep this
# quick, patches are 8 pixels apart and each setting runs on one split, so look at the trends and not at single points.

# %% caption="The same runs twice: against the codebook's size, and against the pyramid's depth." alt="Two line charts of accuracy. The left has a line for each number of levels, and the right a line for each number of words."
settings = [
    (word_count, level_count)
    for word_count in (10, 40, 200)
    for level_count in (1, 2, 3, 4)
]
models = [
    sl.create_method("spm", step=8, words=word_count, levels=level_count)
    for word_count, level_count in settings
]
runs = dict(zip(settings, sl.compare(models, scenes, splits=1), strict=True))
words.plot_pyramid_accuracy(runs)

# %% tags=["hide-input"]
say(
    "With 200 words and three levels, `spm` scores ",
    runs[200, 3].headline,
    ". In points, with 95% intervals:\n\n",
    "- going from 10 words to 200 changes a plain bag by ",
    runs[200, 1].format_gain(runs[10, 1]),
    ";\n",
    "- going from one level to three changes 10 words by ",
    runs[10, 3].format_gain(runs[10, 1]),
    ",\n",
    "  and 200 words by ",
    runs[200, 3].format_gain(runs[200, 1]),
    ";\n",
    "- a fourth level changes 200 words by ",
    runs[200, 4].format_gain(runs[200, 3]),
    ".",
)

# %% [markdown]
# Each refinement spreads the same patches over more bins. At four levels a cell holds about 15 patches, and two
# pictures of one class seldom have the same word in the same cell. The coarser levels still match, which is why a
# pyramid that is too deep loses little.
#
# ## The recorded results
#
# These methods use no network, so they are compared in pairs, and not with a probe.

# %% tags=["hide-input"]
names = [
    "tiny-image",
    "hog",
    "lbp",
    "centrist",
    "otc",
    "bovw",
    "spm",
    "hik-codebook",
    "lda-topics",
    "vlad",
    "ifv",
]
scene15, nyud2 = (
    sl.recorded_results(names, "scene15"),
    sl.recorded_results(names, "nyud2"),
)
scene15

# %% tags=["hide-input"]
nyud2

# %% tags=["hide-input"]
pairs = [
    ("spm", "bovw"),
    ("hik-codebook", "spm"),
    ("lda-topics", "bovw"),
    ("vlad", "bovw"),
    ("ifv", "spm"),
]
say(
    *(
        f"- {chapter.describe_comparison(comparison[first], comparison[second])}.\n"
        for comparison in (scene15, nyud2)
        for first, second in pairs
    )
)

# %% [markdown]
# ## What this shows
#
# Rounding a patch to a word throws away its place and its detail. The pyramid puts back some of the first, VLAD some of
# the second, and the improved Fisher vector both, at the price of a far longer vector. All six describe the same
# patches, so the differences between them belong to the summary and to the classifier that suits it.
#
# Scene15 shows each of those gains, and NYUD2's intervals are too wide to confirm them. Choosing the words by
# intersection changes nothing that can be measured, and topics lose accuracy. A learned codebook is not always worth
# its time, either: on Scene15, `lbp` and `centrist` come close to `spm` without one.
#
# All of them stop at the same wall. A patch of 16 pixels shows an edge or a texture, never a bed or a stove, and no
# way of summing patches recovers the objects that tell one room from another. The encoders outlived SIFT, though:
# [`fv-cnn`](pretrained.ipynb) is the same Fisher vector over the cells of a network.
#
# ## Exercises
#
# 1. Show that the pyramid's weights sum to one, for any depth. What does that make $K(h, h)$?
#
#    <details><summary>Solution</summary>
#
#    Level 0 weighs $2^{-L}$, and the others sum to $1 - 2^{-L}$. Every level counts every patch once, so for
#    histograms divided by $N$, each $I_l(h, h)$ is one and so is $K(h, h)$. The kernel is the share of patches that
#    match, with credit for how closely.
#
#    </details>
#
# 2. Under which mixture does the Fisher vector's $u_k$ become VLAD's $v_k$?
#
#    <details><summary>Solution</summary>
#
#    Give all Gaussians the same weight and the same deviation $\sigma$ in every dimension, and let $\sigma$ shrink.
#    Then $q_{ik}$ tends to $a_{ik}$, and $u_k$ to $v_k$ times a constant that normalisation removes.
#
#    </details>
#
# 3. How much of the difference between `ifv` and `vlad` comes from the encoding, and how much from its regions?
#
#    <details><summary>Solution</summary>
#
#    `sl.create_method("ifv", grids=((1, 1),))` ignores position, as `vlad` does. Evaluate the three, and
#    `result.versus(other)` gives each paired difference. `sl.create_method("vlad", words=64)` has the same length as
#    that Fisher vector, which rules out length as the cause.
#
#    </details>
