-- A notebook links to others by their paths, which works in Jupyter. This filter makes the same
-- links work on the site and in the README, links each public name to its docstring, and tidies
-- a few of quarto's habits.

local on_site = quarto.doc.is_format("html") and not quarto.doc.is_format("markdown")
local root = quarto.project.directory
local here = pandoc.path.directory(quarto.doc.input_file)

-- The reference's pages, by the name that each documents. Members that are plain words, such as
-- `score`, are left out.
local function public_names()
  local pages = {}
  for line in io.lines(pandoc.path.join({ root, "reference", "index.qmd" })) do
    for name, page in line:gmatch("%[`([%w_]+)`%]%((%S-)%)") do
      if name:find("_") or not page:find("#") then pages[name] = pages[name] or page end
    end
  end
  return pages
end

local function first_notebook(folder)
  local names = pandoc.system.list_directory(pandoc.path.join({ here, folder }))
  table.sort(names)
  return names[1]:match("%.ipynb$") and folder .. names[1] or first_notebook(folder .. names[1] .. "/")
end

local function relink(link)
  local target = link.target
  if target:match("^%a+:") or target:match("^#") then return nil end
  if not on_site then -- the Markdown files sit one folder above the notebooks
    if target:match("^reference/") then return link.content end
    link.target = target:match("^%.%./(.*)") or "nbs/" .. target
  elseif target:match("/CREDITS%.md$") then
    link.target = "/reference/credits.qmd"
  elseif target:match("/$") then
    link.target = first_notebook(target)
  end
  return link
end

local pages = on_site and public_names() or {}

local function link_name(code)
  local page = pages[code.text:match("^([%w_.]+)$") or code.text:match("^([%w_.]+)%(.*%)$")]
  return page and pandoc.Link(code, "/reference/" .. page), false
end

local function leave(element) return element, false end

-- Quarto fetches scripts for widgets on every page with a table. There are no widgets here.
local function without_widget_scripts(meta)
  local kept = pandoc.List()
  for _, blocks in ipairs(meta["header-includes"] or {}) do
    kept:insert(pandoc.Blocks(blocks):walk({
      RawBlock = function(raw) return raw.text:find("define('jquery'", 1, true) and {} or nil end,
    }))
  end
  meta["header-includes"] = kept
  return meta
end

-- Pandoc gives the columns of a long Markdown table equal widths. The browser divides them better.
local function natural_widths(grid)
  grid.colspecs = grid.colspecs:map(function(column) return { column[1] } end)
  return grid
end

-- On a method's page, the imports that its examples need are folded away.
local function fold_imports(block)
  local rest = ("\n" .. block.text):gsub("\nfrom [%w_.]+ import %b()", ""):gsub("\nfrom [^\n]*", "")
  if not here:find("/source", #root, true) or rest:gsub("\nimport [^\n]*", ""):find("%S") then return nil end
  local opening = pandoc.RawBlock("html", "<details><summary>Imports</summary>")
  return { opening, block, pandoc.RawBlock("html", "</details>") }
end

-- In Markdown, quarto would leave a picture's alt text as an attribute that nothing reads.
local function with_alt_text(image)
  local alt = image.attributes["fig-alt"]
  return alt and pandoc.Image(alt, image.src)
end

return {
  on_site and { CodeBlock = fold_imports } or { Image = with_alt_text },
  { Link = relink, Table = on_site and natural_widths or nil, Meta = on_site and without_widget_scripts or nil },
  { traverse = "topdown", Meta = leave, Header = leave, Link = leave, Code = link_name },
}
