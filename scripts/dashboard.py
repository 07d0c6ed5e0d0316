"""Print deploy/monitoring/grafana/dashboard.json. Grafana's builders keep it to their schema."""

from itertools import count
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    DataTransformerConfig,
    DynamicConfigValue,
    VariableRefresh,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef("prometheus", "prometheus")
BOARD = 'instance=~"$board"'
CALLS = f'{BOARD}, kernel=~"$kernel"'
MODELS = f'{BOARD}, model=~"$model"'
# A rate's window is at least four steps. In a shorter one, a slow caller's rate would jump about.
RATE_STEP = "15s"


def rate(metric: str, selector: str, by: str = "instance") -> str:
    return f"sum by ({by}) (rate({metric}{{{selector}}}[$__rate_interval]))"


def quantile(share: float, phase: str, by: str) -> str:
    kind, selector = ("model", MODELS) if "model" in by else ("request", CALLS)
    metric = f"neonrpc_{kind}_duration_seconds_bucket"
    buckets = rate(metric, f'{selector}, phase="{phase}"', f"{by}, le")
    return f"histogram_quantile({share}, {buckets})"


def gauge(name: str) -> str:
    return f"neonrpc_{name}{{{BOARD}}}"


def by_holding(series: str) -> str:
    return f"sum by (instance, model, source, precision) ({series})"


# Each table's title, width and queries, by the column that they fill.
TABLES = [
    (
        "Resident and evicted models",
        16,
        {
            "memory": by_holding(f"neonrpc_model_memory_bytes{{{MODELS}}}"),
            "open streams": by_holding(f"neonrpc_model_streams_open{{{MODELS}}}"),
            "evictions": by_holding(
                f"label_replace(neonrpc_model_evicted_total{{{MODELS}}}, "
                '"source", "client", "", "")'
            ),
        },
    ),
    (
        "Files that failed to load",
        8,
        {"failed": f"sum by (instance, file) ({gauge('model_file_failed')})"},
    ),
]

# Each chart's title, unit and queries. A query's key follows the board's name in the legend.
ROWS: dict[str, list[tuple[str, str, dict[str, str]]]] = {
    "Models": [
        *(
            (
                f"Model p{percent}",
                "s",
                {"{{model}}": quantile(percent / 100, "total", "instance, model")},
            )
            for percent in (50, 99)
        ),
        (
            "Model calls",
            "reqps",
            {
                "{{model}} {{code}}": rate(
                    "neonrpc_model_requests_total", MODELS, "instance, model, code"
                )
            },
        ),
        (
            "Results with a NaN or an infinity",
            "ops",
            {"{{model}}": rate("neonrpc_model_nonfinite_results_total", MODELS, "instance, model")},
        ),
    ],
    "Latency by kernel": [
        (f"p{percent}", "s", {"{{kernel}}": quantile(percent / 100, "total", "instance, kernel")})
        for percent in (50, 95, 99)
    ],
    "Traffic": [
        (
            "Queue against compute, p95",
            "s",
            {phase: quantile(0.95, phase, "instance") for phase in ("queue", "compute")},
        ),
        (
            "Calls",
            "reqps",
            {"{{kernel}}": rate("neonrpc_requests_total", CALLS, "instance, kernel")},
        ),
        (
            "Errors",
            "reqps",
            {
                "{{code}}": rate("neonrpc_requests_total", f'{CALLS}, code!="OK"', "instance, code")
                + f" or 0 * {rate('neonrpc_requests_total', CALLS)}"
            },
        ),
    ],
    "Board": [
        ("Temperature", "celsius", {"{{zone}}": gauge("temperature_celsius")}),
        ("CPU frequency", "hertz", {"{{policy}}": gauge("cpu_frequency_hertz")}),
        ("Throttling", "bool_yes_no", {"{{reason}}": gauge("throttled")}),
    ],
    "Resources": [
        (
            "Memory",
            "bytes",
            {
                "budget": gauge("memory_budget_bytes"),
                "reserved": gauge("memory_used_bytes"),
                "models": gauge("models_resident_bytes"),
            },
        ),
        (
            "Calls and streams now",
            "short",
            {
                "in flight": gauge("calls_in_flight"),
                "waiting": gauge("calls_waiting"),
                "streams": gauge("streams_open"),
            },
        ),
        (
            "Hits, misses and evictions",
            "ops",
            {
                event: rate(f"neonrpc_model_{event}_total", BOARD)
                for event in ("hits", "misses", "evictions")
            },
        ),
        (
            "Bytes moved",
            "Bps",
            {
                "{{direction}}": rate(
                    "neonrpc_transferred_bytes_total", BOARD, "instance, direction"
                )
            },
        ),
    ],
}


def variable(name: str, query: str) -> Any:
    choice = dashboard.QueryVariable(name).datasource(SOURCE).query(query)
    choice.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    return choice.multi(True).include_all(True).all_value(".*")


def table_panel(title: str, queries: dict[str, str]) -> Any:
    panel = table.Panel().title(title).datasource(SOURCE).no_value("None")
    for letter, text in zip("ABC", queries.values(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(text)
        panel.with_target(query.instant().format(PromQueryFormat.TABLE))
    columns = {f"Value #{letter}": name for letter, name in zip("ABC", queries, strict=False)}
    layout = {
        "excludeByName": {"Time": True, "Value": True},  # a lone query's value says nothing
        "renameByName": columns,
    }
    panel.with_transformation(DataTransformerConfig("merge", options={}))
    panel.with_transformation(DataTransformerConfig("organize", options=layout))
    return panel.override_by_name("memory", [DynamicConfigValue("unit", "bytes")])


def chart_panel(title: str, unit: str, queries: dict[str, str]) -> Any:
    panel = timeseries.Panel().title(title).unit(unit).datasource(SOURCE).min(0)
    panel.legend(common.VizLegendOptions().show_legend(True))
    for letter, (legend, text) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(text)
        panel.with_target(query.legend_format(f"{{{{instance}}}} {legend}"))
    if any("$__rate_interval" in text for text in queries.values()):
        panel.interval(RATE_STEP)
    return panel


def main() -> None:
    board = dashboard.Dashboard("neonrpc").uid("neonrpc").refresh("5s").time("now-15m", "now")
    board.with_variable(variable("board", "label_values(neonrpc_build_info, instance)"))
    board.with_variable(variable("kernel", "label_values(neonrpc_requests_total, kernel)"))
    board.with_variable(variable("model", 'label_values({__name__=~"neonrpc_model_.+"}, model)'))
    ids = count(1)
    board.with_row(dashboard.Row("What the boards hold").id(next(ids)))
    for title, width, queries in TABLES:
        board.with_panel(table_panel(title, queries).id(next(ids)).span(width).height(8))
    for heading, panels in ROWS.items():
        board.with_row(dashboard.Row(heading).id(next(ids)))
        for title, unit, queries in panels:
            panel = chart_panel(title, unit, queries).id(next(ids))
            board.with_panel(panel.span(24 // len(panels)).height(8))
    print(JSONEncoder(sort_keys=True, indent=1).encode(board.build()))


if __name__ == "__main__":
    main()
