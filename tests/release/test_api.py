import inspect
import json
import pkgutil


def test_released_names_and_parameters_resolve(shared):
    problems = []
    for name, parameters in json.loads((shared / "released-api.json").read_bytes()).items():
        try:
            value = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            problems.append(f"{name}: {error}")
            continue
        if parameters and (missing := set(parameters) - set(inspect.signature(value).parameters)):
            problems.append(f"{name} lacks the parameters {sorted(missing)}")
    assert problems == []
