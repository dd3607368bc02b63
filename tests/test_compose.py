import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context, pipeline
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold

import scene_lib as sl
from scene_lib.classifiers import LinearSVM, LogisticRegression, tuning
from scene_lib.encoders.pca import PCA
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.gist import Gist


def build_branches(*final_steps):
    extractors = {"gist": Gist(32), "deep": GlobalFeature("random:test_resnet", size=32)}
    return {name: sl.make_pipeline(extractor, *map(clone, final_steps)) for name, extractor in extractors.items()}


def test_join_concatenates_weighted_vectors(rooms):
    join = sl.Join(build_branches(PCA(3)), weights={"deep": 0.5})
    joined_vectors = join.fit_transform(rooms)
    gist, deep = (branch.fit_transform(rooms) for branch in build_branches(PCA(3)).values())
    torch.testing.assert_close(joined_vectors, torch.cat([gist, deep / 2], 1))
    torch.testing.assert_close(join.transform(rooms[:2]), joined_vectors[:2])


def test_join_accepts_stateless_branches(rooms):
    assert sl.Join(build_branches()).fit(rooms).transform(rooms[:2]).shape == (2, 512 + 96)


@pytest.mark.parametrize(
    ("rule", "formula"), [("sum", lambda first, second: first + 3 * second), ("product", lambda a, b: a * b**3)]
)
def test_fuse_matches_sum_and_product_formulas(rooms, rule, formula):
    fuse = sl.Fuse(build_branches(LinearSVM()), rule, weights={"deep": 3}).fit(rooms[::2])
    expected = formula(*(branch.predict_proba(rooms) for branch in fuse.branches.values()))
    np.testing.assert_allclose(fuse.predict_proba(rooms), expected / expected.sum(1, keepdims=True), atol=1e-12)
    assert fuse.predict(rooms).tolist() == [rooms.classes[index] for index in expected.argmax(1)]


def test_unknown_rule_or_branch_weight_raises_input_error(rooms):
    with pytest.raises(sl.InputError, match="'mean'"):
        sl.Fuse(build_branches(LinearSVM()), "mean").fit(rooms)
    with pytest.raises(sl.InputError, match="depp"):
        sl.Join(build_branches(), weights={"depp": 2}).fit(rooms)


def test_grid_search_accepts_scenes_and_sets_nested_branch_parameters(rooms):
    model = sl.make_pipeline(sl.Join(build_branches(PCA(1))), LinearSVM(1.0))
    search = GridSearchCV(
        model, {"join__gist__pca__components": [1, 8]}, cv=StratifiedGroupKFold(2), error_score="raise"
    )
    search.fit(rooms, rooms.labels, groups=rooms.groups)
    assert search.best_estimator_[-1].n_features_in_ == 1 + search.best_params_["join__gist__pca__components"]
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_score_ > 0.6
    assert model.get_params()["join__gist__pca__components"] == 1


def create_fit_scenarios():
    def build_pipeline():
        return sl.make_pipeline(Gist(32), LinearSVM())

    def fit_with_routing(scenes):
        with config_context(enable_metadata_routing=True):
            build_pipeline().fit(scenes)

    return {
        "pipeline": lambda scenes: build_pipeline().fit(scenes),
        "nested": lambda scenes: sl.make_pipeline(Gist(32), sl.make_pipeline(PCA(2), LinearSVM())).fit(scenes),
        "fuse": lambda scenes: sl.Fuse(build_branches(LinearSVM())).fit(scenes),
        "fuse of vectors": lambda scenes: sl.make_pipeline(
            Gist(32), sl.Fuse({"a": LinearSVM(), "b": LogisticRegression()})
        ).fit(scenes),
        "grid search": lambda scenes: GridSearchCV(build_pipeline(), {"gist__size": [32]}, cv=2).fit(
            scenes, scenes.labels
        ),
        "evaluate": lambda scenes: sl.evaluate(build_pipeline(), scenes, 1),
        "evaluate a plain pipeline": lambda scenes: sl.evaluate(
            pipeline.make_pipeline(Gist(32), LinearSVM()), scenes, 1
        ),
        "evaluate a search": lambda scenes: sl.evaluate(
            GridSearchCV(build_pipeline(), {"gist__size": [32]}, cv=2), scenes, 1
        ),
        "metadata routing": fit_with_routing,
    }


@pytest.mark.parametrize("scenario", create_fit_scenarios())
def test_groups_are_passed_to_every_inner_split(noise, monkeypatch, scenario):
    sizes, original = [], tuning.make_inner_folds

    def record_group_sizes(labels, groups, seed):
        sizes.append(set(np.unique(groups, return_counts=True)[1].tolist()))
        return original(labels, groups, seed)

    monkeypatch.setattr(tuning, "make_inner_folds", record_group_sizes)
    create_fit_scenarios()[scenario](noise("a" * 12 + "b" * 12, [f"room {index // 2}" for index in range(24)]))
    assert sizes
    assert all(size == {2} for size in sizes)


def test_fit_accepts_paths_and_labels(photos):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    model = sl.create_method("gist", size=32).fit(paths, labels)
    assert model.predict(paths[0]).tolist() == labels[:1]
    assert clone(model).fit(pd.Series(paths), pd.Series(labels)).score(sl.load_dataset(photos)) == model.score(
        paths, labels
    )
    with pytest.raises(sl.InputError, match="36 images but 2 labels"):
        model.fit(paths, labels[:2])
