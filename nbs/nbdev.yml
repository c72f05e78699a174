project:
  output-dir: _docs

website:
  title: "survboost"
  site-url: ""
  description: "Survival analysis with many features: Cox boosting, screening, penalized Cox and honest evaluation"
  repo-branch: main
  repo-url: ""
