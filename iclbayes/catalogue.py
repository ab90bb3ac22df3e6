"""Every preset, as a list and as commented configs to start from."""

from engine.core.config.documents import in_sections
from engine.core.config.printing import commented_yaml
from engine.core.config.schema import declared_keys, flattened
from engine.core.errors import InputError, unknown
from iclbayes.problems import PROBLEMS


def presets() -> dict[str, dict[str, str]]:
    """List every preset.

    Returns
    -------
    dict of str to dict
        For each command ("risk", "ginc generate", "evaluate" and "train"), its presets' names and
        one-line summaries.
    """
    by_command: dict[str, dict[str, str]] = {}
    for each in PROBLEMS:
        by_command.setdefault(each.command, {}).update(each.presets)
    training = {name: summary for name, (summary, _) in PROBLEMS.training_presets.items()}
    return by_command | {"train": training}


def preset_config(name: str) -> str:
    """Write out a preset as a config to start from.

    Parameters
    ----------
    name : str
        Any name that `presets` lists.

    Returns
    -------
    str
        Commented YAML that gives the same results as the preset.
    """
    name = str(name).strip().lower()
    if name in PROBLEMS.training_presets:
        return _training_config(name)
    for built_in in PROBLEMS:
        if name in built_in.presets:
            title = f"{name}: {built_in.presets[name]}"
            keys = declared_keys(built_in.schema)
            # Every setting is written out, so naming another preset would change nothing.
            keys = {key: field for key, field in keys.items() if key != "preset"}
            return commented_yaml(title, built_in.preset_settings(name), keys)
    raise InputError(f"presets: {unknown('preset', name, PROBLEMS.preset_names)}")


def _training_config(name: str) -> str:
    from iclbayes.training_configs import KEYS, load_train_config

    summary, preset = PROBLEMS.training_presets[name]
    config = load_train_config(preset=name)
    others = (each for each in PROBLEMS if each is not PROBLEMS.built_in_of(config.problem))
    unused = {*config.architecture.unused_keys}
    unused.update(section for each in others for section in each.sections)
    run = in_sections({k: v for k, v in flattened(config.run).items() if k not in unused})
    # Print the problem as the preset gives it, which is shorter than its resolved settings.
    settings = {"preset": name, **preset, **run}
    keys = {key: field for key, field in KEYS.items() if key not in unused}
    return commented_yaml(f"{name}: {summary}", settings, keys)
