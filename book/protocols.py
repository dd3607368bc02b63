# %% [markdown]
# # Datasets and protocols
#
# One paper reports 91% and another 92%. Is the second method better? Often nobody can tell: the choice of split
# moves a score by as much, the two may not mean the same by "accuracy", and a careless split adds points that no
# method earned. This chapter measures each of these effects, and sets the rules that the rest of the book keeps.

# %% tags=["parameters"]
budget = "quick"  # or "full"

# %% tags=["hide-input"]
from dataclasses import replace

from IPython.display import display
from sklearn.dummy import DummyClassifier

import scene_lib as sl
from scene_lib.book.figures import datasets, diagrams, results
from scene_lib.checked import format_table, say
from scene_lib.data.benchmarks import BENCHMARKS
from scene_lib.report import chapter

scenes = chapter.dataset_or_rooms("scene15", budget)

# %% [markdown]
# ## The datasets
#
# **`ot8`** has eight outdoor classes in colour
# ([Oliva and Torralba, 2001](https://doi.org/10.1023/A:1011139631724 "cite:oliva2001")). **`scene15`** has the same
# images in grey and seven more classes, added by
# [Fei-Fei and Perona, 2005](https://doi.org/10.1109/CVPR.2005.16 "cite:feifei2005") and
# [Lazebnik et al., 2006](https://doi.org/10.1109/CVPR.2006.68 "cite:lazebnik2006"). The two are therefore not
# independent evidence. **`nyud2`** has indoor frames with depth
# ([Silberman et al., 2012](https://doi.org/10.1007/978-3-642-33715-4_54 "cite:silberman2012")), in the ten classes of
# [Gupta et al., 2013](reference/bibliography.md "cite:gupta2013"). The recorded NYUD2 runs use a
# [reduced copy](reference/data.md#benchmarks) of it. `sunrgbd` and `diode` have depth too, and the book has no results
# on them. The names with a plus sign add object classes of Caltech-101
# ([Fei-Fei et al., 2004](reference/bibliography.md "cite:feifei2004")), for one experiment on GIST.

# %% tags=["hide-input"]
format_table(
    ["Dataset", "Classes", "Indoor classes", "Images", "Training images"],
    [
        [
            f"`{name}`",
            *(
                f"{count:,}"
                for count in (
                    len(benchmark.counts),
                    len(benchmark.indoor),
                    sum(benchmark.counts.values()),
                )
            ),
            f"{benchmark.train:{'d' if benchmark.train >= 1 else '.0%'}} of a class, at random"
            if benchmark.train
            else "the official split",
        ]
        for name, benchmark in BENCHMARKS.items()
    ],
)

# %% [markdown]
# Most papers report on larger sets: MIT67
# ([Quattoni and Torralba, 2009](reference/bibliography.md "cite:quattoni2009")), SUN397
# ([Xiao et al., 2010](reference/bibliography.md "cite:xiao2010")) and Places365
# ([Zhou et al., 2018](https://doi.org/10.1109/TPAMI.2017.2723009 "cite:zhou2018")). The book has no results on them,
# but the library [loads them with their official splits](reference/data.md#mit67-sun397-and-places365).

# %% tags=["benchmark-photos"] caption="One image of each class." alt="A grid with one photograph of each class of the dataset."
datasets.plot_class_examples(scenes)

# %% [markdown]
# The library also draws a dataset of its own. **`rooms`** is rendered, so it needs no download and its depth,
# normals and object masks are exact. It serves tests and illustrations, and stands in when a chapter cannot get its
# dataset. It proves nothing about real scenes.

# %% caption="Rendered scenes and their exact depth. The sky has none." alt="A rendered bedroom, kitchen, office and street, each above its depth map."
rooms = sl.load_dataset("rooms", "quick")
datasets.plot_colour_and_depth(rooms[[1, 182, 301, 361]])

# %% [markdown]
# ## The protocol

# %% tags=["hide-input"] caption="One split of an evaluation. The test images enter only at the fourth step." alt="Five boxes in a row: split by group, choose on training images, refit, predict test images, score."
diagrams.draw_flowchart(
    {
        "Split": "whole groups,\nclass by class",
        "Choose": "C, on folds of the\ntraining images",
        "Fit": "on all training\nimages",
        "Predict": "each test image,\nonce",
        "Score": "two accuracies,\nwith intervals",
    }
)

# %% [markdown]
# There are two budgets. **`full`** is the dataset's published protocol, and gives the recorded tables. **`quick`**
# keeps at most 60 images a class and trains on half of them, so that a chapter runs while you read it. It picks the
# images by a hash of their names, so every reader gets the same ones. Its scores are lower, and are never set beside
# published figures.
#
# The C in the diagram is the classifier's regularisation: the larger it is, the weaker the penalty on the weights.
#
# Most experiments below use one cheap method, which has [its own chapter](gist.ipynb). Every method is shown like this.
# Its *recipe* is the function that builds it, and its *fidelity* says how closely that follows the source: *faithful*
# if it was checked against the paper or the authors' code, *from-description* if it was built from a summary, and
# *adapted* if it was changed to fit this protocol. In those notes, *the survey* is
# [Zeng et al., 2021](https://arxiv.org/abs/2101.10531 "cite:zeng2021"), and *the review* is that of deep learning in
# [Guo, 2017](https://hdl.handle.net/1887/52990 "cite:guo2017thesis").

# %% tags=["hide-input"]
chapter.format_recipe("gist")

# %% [markdown]
# ## Two accuracies
#
# Let class $k$ of $K$ have $n_k$ test images, of which $c_k$ are classified correctly. Then
#
# $$
# \text{overall} = \frac{\sum_k c_k}{\sum_k n_k}, \qquad \text{mean-class} = \frac{1}{K} \sum_k \frac{c_k}{n_k}.
# $$
#
# They agree when the classes are equally large, and NYUD2's are far from that.

# %% caption="Images in each class of the complete datasets." alt="Bar charts of class sizes. Scene15's classes differ by a factor of two, and NYUD2's by a factor of ten."
datasets.plot_class_sizes("scene15", "nyud2")

# %% [markdown]
# A classifier that always answers with the commonest class shows the difference:

# %%
nyud2 = chapter.load_optional_dataset("nyud2", "full")
if nyud2:
    display(sl.evaluate(DummyClassifier(), nyud2, splits=1))

# %% [markdown]
# Overall accuracy credits it for knowing that bedrooms are common. Mean-class accuracy gives it exactly chance, and
# is the headline throughout this book. To match, the classifiers weigh every class the same in training.
#
# ## How much is luck?
#
# Keep the method and the images, and change only which of them train:

# %%
result = sl.evaluate("gist", scenes, splits=8)
result

# %% caption="The same method on eight random splits of the same images." alt="Eight dots scattered around a horizontal mean line, over a shaded interval."
results.plot_split_accuracies(result)

# %% [markdown]
# It is tempting to take the splits' standard deviation $\sigma$ and report $\pm 1.96\, \sigma / \sqrt{S}$ for $S$
# splits. That shrinks to nothing as $S$ grows, though no new photograph is ever taken: the splits share their test
# images, and an unusually easy collection is easy in all of them.
#
# So the book counts both sources of luck. Let $x_{si}$ be 1 if split $s$ gets image $i$ right and 0 if not,
# $a_{k(i)}$ the accuracy of its class, and $n_{sk}$ that class's test images in the split. The image's influence on
# the mean-class accuracy $\hat a$ is
#
# $$
# u_i = \frac{1}{SK} \sum_{s \text{ tests } i} \frac{x_{si} - a_{k(i)}}{n_{s\,k(i)}},
# \qquad
# \operatorname{Var} \hat a \approx \sum_{\text{groups } g} \Big( \sum_{i \in g} u_i \Big)^2 + \frac{\sigma^2}{S}.
# $$
#
# A *group* is a set of images that are not independent: identical files, or frames of one room. The first term asks
# what other photographs would have given, and more splits cannot remove it. The variance becomes a
# [Wilson](https://doi.org/10.1080/01621459.1927.10502953 "cite:wilson1927") interval at the matching effective
# sample size ([Korn and Graubard, 1998](reference/bibliography.md "cite:korn1998")), which stays between 0 and 100%.

# %% tags=["hide-input"]
naive_half_width = (
    1.96 * result.split_accuracies.std(ddof=1) / len(result.seeds) ** 0.5
)
say(
    "Here the tempting formula gives ±",
    result.create_measurement("naive half-width", naive_half_width),
    ", and the book's interval ±",
    result.create_measurement(
        "half-width", (result.interval[1] - result.interval[0]) / 2
    ),
    ".",
)

# %% [markdown]
# ## Comparing two methods
#
# Two methods mostly find the same images hard. Putting the *difference* of their outcomes in place of $x_{si}$
# cancels that shared luck, so a paired interval can exclude zero where the two separate intervals overlap.

# %%
coarse_result = sl.evaluate(sl.create_method("gist", blocks=2), scenes, splits=8)
sl.Comparison([result, coarse_result])

# %%
say(
    "Paired, the 4 × 4 grid's lead over the 2 × 2 is ",
    result.format_gain(coarse_result),
    " points.",
)

# %% [markdown]
# Points are percentage points. Where the paired interval includes zero, the book says that two methods *cannot be told
# apart*. That does not show that they are equal.
#
# Most methods are built on a pre-trained network, their *backbone*, which is *frozen* if training leaves its weights
# alone. Its *global feature* is the one vector that it gives for the whole image, and a *probe* is a linear classifier
# on that vector. Each such method is paired with a *control*: the probe on its own backbone. A method then gets credit
# for its idea, and none for its network.
#
# ## Leakage
#
# Scene15 contains overlapping crops of the same photographs. A test image with such a
# [near-duplicate](reference/duplicates.md#benchmarks) in training is not counted in any result of this book.
#
# NYUD2 has several frames of most rooms. Set its official split aside, and split it at random twice: keeping each
# room on one side, and ignoring the rooms. The method is a [frozen ResNet-18](pretrained.ipynb), which remembers a
# room better than GIST does.

# %%
nyud2 = chapter.load_optional_dataset("nyud2", "full")
if nyud2 and chapter.has_weights("resnet18"):
    unsplit = [replace(scene, split="") for scene in nyud2]
    ungrouped = [replace(scene, group="") for scene in unsplit]
    for name, items in [("by room", unsplit), ("by frame", ungrouped)]:
        metadata = replace(
            nyud2.about, name=f"nyud2 split {name}", train=0.55, note=""
        )
        display(sl.evaluate("imagenet-cnn", sl.Scenes(items, metadata)))

# %% [markdown]
# The method is the same. In the second split it is partly being asked whether it has seen this room before. The
# library keeps groups whole in every split that it makes, including the inner folds that choose C.
#
# ## The recorded results
#
# Full runs are slow, so each is made once and its predictions are kept. Most chapters end with tables of such records.
# *Dim.* is the length of the vector that describes an image. *Cold seconds* are for training and testing one split,
# with no features cached. *Published* is the source's figure, with the network that it used, and is not under this
# protocol. The last three methods below come from [Pre-trained and fine-tuned networks](pretrained.ipynb).

# %% tags=["hide-input"]
sl.recorded_results(["gist", "imagenet-cnn", "fv-cnn", "dinov2-probe"], "scene15")

# %% tags=["hide-input"]
sl.recorded_results(["gist", "imagenet-cnn", "fv-cnn", "dinov2-probe"], "nyud2")

# %% [markdown]
# ## What this shows
#
# Read the intervals before the scores. Scene15 can resolve a point or so. NYUD2 cannot: its rarest classes are
# tested in a handful of rooms, and each counts for a tenth of the mean.
#
# The intervals cover the luck of the images and of the split, and nothing else. They do not cover a different kind
# of photograph, or the chance that a network trained on the web has seen a benchmark's images. In a table of many
# comparisons, about one interval in twenty misses by design.
#
# ## Exercises
#
# 1. A test set has 90 bedrooms and 10 bookstores. A method gets every bedroom and two bookstores right. What are
#    its two accuracies?
#
#    <details><summary>Solution</summary>
#
#    Overall, $92/100$. Mean-class, $(1 + 0.2)/2 = 0.6$. One more bookstore would move the second by five points,
#    which is why a rare class dominates the interval.
#
#    </details>
#
# 2. Evaluate `gist` with `splits=2` and `splits=32`. Which of the two half-widths above keeps shrinking?
#
#    <details><summary>Solution</summary>
#
#    Only the tempting one, as $1/\sqrt{S}$. The book's narrows at first, because more of the images get tested and
#    $\sigma^2/S$ falls, and then settles at what this many photographs can tell.
#
#    </details>
#
# 3. You have ten holidays' photos, and want to know how a classifier will do on the next holiday. What should the
#    `group` column of your `labels.csv` hold?
#
#    <details><summary>Solution</summary>
#
#    The holiday. The split should separate whatever will be new when the model is used. Expect a lower score and a
#    wider interval, since you have ten independent samples, however many photos there are.
#
#    </details>
