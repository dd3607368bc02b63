# %% [markdown]
# # Performance comparison
#
# The [survey's](https://arxiv.org/abs/2101.10531 "cite:zeng2021") Tables II to V quote each paper's own figure, so they
# mix the method with its network and that network's training data. Here every method has the same images, splits and
# tuning, and stands beside a linear probe on the same networks. This chapter shows that the network matters far more than
# the method, and gives a verdict on each of the sources' main claims. It reads the records, and runs nothing.
#
# The verdicts are about our versions of the methods, on two small datasets. Many are reduced to fit two cores, as their
# [cards](reference/methods.ipynb) say, and none had a Places network. A claim that fails here may hold on MIT67.

# %% tags=["hide-input"]
from collections import Counter

from scipy.stats import spearmanr

import scene_lib as sl
from scene_lib.book.figures import leaderboards
from scene_lib.checked import format_table, say
from scene_lib.evaluation import claims, studies
from scene_lib.report import chapter, leaderboard
from scene_lib.report.claims import format_claims_table, recorded_claims

scene15, nyud2 = map(leaderboard.entries, studies.DATASETS)

# %% [markdown]
# ## How small a difference can the data show?
#
# The table has the median half-width of a 95% interval, in points, for one method's score and for its lead over its
# control. The *smallest effect* is the true lead that such an interval would show four times in five. A smaller gain may
# be real, and will usually go unseen.

# %% tags=["hide-input"]
runs = {
    "Scene15": sl.recorded_results(dataset="scene15"),
    "Scene15, ten a class": sl.recorded_study("ten-a-class"),
    "NYUD2": sl.recorded_results(dataset="nyud2"),
}
pairs = {
    name: [*comparison.with_controls().values()]
    for name, comparison in runs.items()
}
leaderboard.format_resolution_table(pairs)

# %% [markdown]
# ## Every method
#
# Accuracies are in percent, with 95% intervals. *Over control* is the paired lead over a probe on the same networks or,
# for a method without one, over the plain method that its card names. *Ten a class* trains on 10 images of each class and
# tests on 30. In the built book, a click on a heading sorts the table, and it scrolls sideways to the published figures.
#
# *Seconds* are for one split on two cores, from an empty cache. Those marked † were taken on an older processor with
# no bfloat16, where a network takes about three times as long.
#
# **Some defaults were chosen on images that are also tested on.** Scene15's three splits are drawn from the same images,
# so the second and third test on some of the first's training images. The defaults below were chosen on those, and the
# Scene15 scores that depend on them may be a little high. NYUD2 has one fixed split, and so no such overlap.
#
# | Defaults | Chosen on the first split's training images, by |
# | --- | --- |
# | Learning rates of the trained heads | Three folds of Scene15 and NYUD2; for fine-tuning, one of those folds |
# | Heads with regions, attention, context or depth | NYUD2's folds alone |
# | [Boltzmann machines](boltzmann.ipynb) and [autoencoders](autoencoders.ipynb) | Leave-one-out ridge regression on Scene15 |
# | Learning rate of [`small-cnn`](building_blocks.ipynb) | The best of four values on Scene15 |
#
# ### Scene15 (Table II)

# %% tags=["hide-input", "sortable"]
leaderboard.format_leaderboard_table(scene15)

# %% [markdown]
# ### NYUD2, with the RGB-D methods (Table IV)

# %% tags=["hide-input", "sortable"]
leaderboard.format_leaderboard_table(nyud2)

# %% tags=["hide-input"]
leaderboard.format_download_link([*scene15, *nyud2])

# %% tags=["hide-input"]
say(
    *(
        f"- {leaderboard.summarise_gains(name, method_pairs)}.\n"
        for name, method_pairs in pairs.items()
    )
)

# %% [markdown]
# ### With the global feature (Table III)
#
# Each spatially invariant method on NYUD2, alone and joined with the network's global feature.

# %% tags=["hide-input", "sortable"]
leaderboard.format_global_feature_table()

# %% [markdown]
# ### With depth (Table V)
#
# Each RGB-D method on NYUD2. The published figures, for colour and for both, are the survey's.

# %% tags=["hide-input", "sortable"]
leaderboard.format_depth_table()

# %% [markdown]
# ## Cost, time and the published order

# %% tags=["hide-input"] caption="Scene15, above 60%. The line joins the methods that nothing cheaper beats. Hollow marks were timed on the older processor." alt="A scatter plot of accuracy against seconds. Three bands lie one above another: no network, ResNet-18, and SigLIP or DINOv2. Within a band, more time buys little."
leaderboards.plot_accuracy_against_time(scene15)

# %% tags=["hide-input"] caption="Scene15, above 60%, by the year of the work that each method cites. Early ideas that ran on ResNet-18 here had no such network in their day." alt="A scatter plot of accuracy against year. Methods on ResNet-18 form a flat band from 2010 to 2021."
leaderboards.plot_accuracy_against_year(scene15)

# %% tags=["hide-input"] caption="The methods with a published figure on Scene15. Agreement would put them on the line." alt="A scatter plot of measured against published rank, with the points far from the diagonal."
leaderboards.plot_rank_comparison(scene15)

# %% tags=["hide-input"]
ranks = leaderboards.compute_ranks(scene15)
resnet_ranks = [
    rank for entry, rank in ranks.items() if entry.result.backbone == "resnet18"
]
overall_correlation, resnet_correlation = (
    spearmanr(rank_pairs) for rank_pairs in (list(ranks.values()), resnet_ranks)
)
say(
    f"The rank correlation of these {len(ranks)} methods is {overall_correlation.statistic:.2f} "
    f"(p = {overall_correlation.pvalue:.2f}). Among the {len(resnet_ranks)} that read ResNet-18 alone, it is "
    f"{resnet_correlation.statistic:.2f} (p = {resnet_correlation.pvalue:.2f})."
)

# %% [markdown]
# ## Which gains survive a modern backbone?
#
# The methods that read one frozen network ran again on DINOv2-S, except those that need its classifier. Nothing else
# changed, so their settings still suit ResNet-18.
# With all of Scene15, DINOv2's probe leaves almost nothing to gain, so both sides train on ten images a class.
# The control there is `dinov2-probe`, which reads the mean patch token too, so no method gets credit for that alone.

# %% tags=["hide-input"] caption="Each method's lead over a probe on the same network, from ten images a class, with paired 95% intervals." alt="Two columns of dots with intervals, for ResNet-18 and DINOv2. Few lie to the right of zero in either."
pairs_by_method = leaderboard.load_backbone_pairs()
leaderboards.plot_gains_by_backbone(pairs_by_method, ["ResNet-18", "DINOv2-S"])

# %% tags=["hide-input"]
resnet_pairs, dinov2_pairs = zip(*pairs_by_method.values(), strict=True)
say(
    f"- {leaderboard.summarise_gains('ResNet-18', resnet_pairs)}.\n- {leaderboard.summarise_gains('DINOv2', dinov2_pairs)}.\n",
    f"- Changing the network under the probe gains {dinov2_pairs[0][1].format_gain(resnet_pairs[0][1])} points.",
)

# %% tags=["hide-input", "sortable"]
leaderboard.format_backbones_table()

# %% [markdown]
# ## The claims
#
# A claim puts an effect in a range: above zero for "helps", and within half its stated size for "about ten points". It
# **holds** if the effect's interval lies inside that range, **does not hold** if the two do not meet, and is otherwise
# **undecided**. A claim about several comparisons needs all of them, and shows its worst.
#
# With so many comparisons, some 95% intervals would mislead by chance. These are widened by Bonferroni's rule, so that
# all are right together 95 times in 100. Three splits say little about the luck of training, and the intervals allow for
# that too, so those of small networks are very wide. *Alone* is the plain 95% interval, for a reader who came with that
# one question. The experiments were recorded, and their results known, before this table was drawn up.

# %% tags=["hide-input"]
tested_claims = recorded_claims()
judgements = claims.judge(tested_claims)
verdict_counts = Counter(
    judgement.verdict for judgement in judgements
).most_common()
say(
    f"The {len(tested_claims)} claims make {sum(len(claim.effects) for claim in tested_claims)} "
    f"comparisons, so each interval is at {claims.compute_bonferroni_level(tested_claims):.2%}. The verdicts: ",
    "; ".join(f"{verdict}, {count}" for verdict, count in verdict_counts) + ".",
)

# %% tags=["hide-input", "sortable", "wordy"]
format_claims_table(judgements)

# %% [markdown]
# ## A recipe of our own
#
# The book found that the network matters most, and that a second network and lower layers add a little. `scene-fusion`
# asks four experts: probes on SigLIP's embedding, on its top two layers' patches and on DINOv2, and SigLIP's reading of
# the classes' names. It multiplies their answers $p_k$:
#
# $$
# p(c) \propto \prod_k p_k(c)^{w_k}, \qquad w_k \ge 0.
# $$
#
# Every penalty, and the powers $w_k$, are found inside `fit`, on held-out training images. The list of experts was
# fixed before the recipe first ran, but it draws on this book's results, and those come from the same test images.

# %% tags=["hide-input"]
chapter.format_recipe("scene-fusion")

# %% [markdown]
# We aimed for 98% on Scene15 and 85% on NYUD2. The best published figures that we know of are 97.4%, in the survey, and
# 80.1%, which is in none of our five sources and which we could not check.

# %% tags=["hide-input"]
rows, names = [], ["scene-fusion", "siglip-probe", "dinov2-probe"]
for name, target in {"scene15": 0.98, "nyud2": 0.85}.items():
    fusion_result, *probes = map(
        sl.recorded_results(names, name).__getitem__, names
    )
    best_probe = max(probes, key=lambda result: result.mean_class_accuracy)
    status = "met" if fusion_result.mean_class_accuracy >= target else "missed"
    row = [
        name,
        f"{fusion_result.headline} ({fusion_result.bounds})",
        f"{target:.0%}, {status}",
    ]
    rows.append(
        [
            *row,
            f"`{best_probe.method}`, {best_probe.headline}",
            str(fusion_result.format_gain(best_probe)),
        ]
    )
format_table(
    ["Dataset", "`scene-fusion`", "Aim", "Best single probe", "Lead over it"], rows
)

# %% [markdown]
# The recipe is measurably ahead of the best probe on Scene15, at several times the cost. On NYUD2 it gains nothing.
#
# **SigLIP and DINOv2 learned from web pictures, and may have seen these very images**, perhaps with captions that name
# the class. Nothing here can rule that out. Your own photographs are the cleaner test.
#
# ## What this shows
#
# Many methods do beat their control on Scene15, by a little, and about as many lose to it. A better network gains
# more than the best of them. With the network held fixed, the published order shows no relation to the measured one, and
# later papers do no better than earlier ones. On DINOv2 hardly a gain can be seen, though this subset would hide a small
# one. From ten images a class, the factor analysers and `ctv` fall far behind on both networks. In one unrecorded run,
# `mfa-fs` recovered much of that with its mixture fitted to other images, which suggests overfitting.
# In another, from five images a class, `ctv` scored 61% and its gradient on the topics' words alone 76%. Its two other
# gradients scored under 30% each, and our recipe gives all three the same weight. So the fault may be ours, and not the paper's.
#
# Most claims stay undecided, for two different reasons. For some, such as the overfitting of all layers, the interval is
# narrow and holds zero: any effect is too small to matter. For others, above all on NYUD2, it is too wide to say anything.
# Depth's ten points and the gain from crops are clearly absent here.
#
# ## Exercises
#
# 1. A paper reports a gain of two points on NYUD2. How many test images would it take to show that four times in five?
#
#    <details><summary>Solution</summary>
#
#    The smallest effect falls with the square root of their number. Multiply NYUD2's 654 by the square of the ratio
#    between its smallest effect, in the first table, and 2.
#
#    </details>
#
# 2. Why does the best row of a leaderboard usually score lower on new pictures?
#
#    <details><summary>Solution</summary>
#
#    Each score is the truth plus luck, and picking the largest picks good luck too. The closer the methods are, the more
#    of the winner's lead is luck. Choose on held-out training images, and test the choice once.
#
#    </details>
